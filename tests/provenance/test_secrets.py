"""Planted secrets must go, and the text of machine learning must stay as it is."""

import json
import shlex
import sysconfig
from pathlib import Path, PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolkit.provenance.secrets import is_secret_file, is_secret_name, masked, masked_command

IN_CODE = [
    'URL = "https://@@@example.org/a.git"',
    'URL = "postgresql://me:@@@db/x"',
    'URL = "https://example.org/w.pt?a=1&access_token=@@"',
    'URL = "https://hooks.slack.com/services/T0/B0/@@"',
    'os.environ["HF_TOKEN"] = "@@"',
    "os.environ.setdefault('WANDB_API_KEY', '@@')",
    'token = os.getenv("HF_TOKEN") or "@@"',
    'wandb.login(key="@@")',
    'login("@@")',
    'api_key: str | None = "@@"',
    'API_KEY  = "@@"',
    'TOKEN = "@@"',
    'self.clientSecret = b"@@"',
    'PASSWORD = """@@"""',
    'password = "two words @@"',
    'SECRET_KEY = (\n    "@@"\n)',
    'Run(api_token="@@", project="a")',
    '{"Authorization": "Bearer @@", "x-api-key": "@@"}',
    'get(url, auth=("me", "@@"))',
    'parser.add_argument("--api-key", type=str, default="@@")',
    'run(["hf", "--token", "@@"])',
    'os.system("export WANDB_API_KEY=@@ && wandb login @@")',
    'API_KEYS = ["@@", "@@"]',
    'API_KEY_OPENAI = f"@@"',
    'user, password = "me", "@@"',
    "a = 1  # my wandb key: @@",
    'DB = "Server=a;Password=@@;Uid=me"',
]
IN_SETTINGS = [
    "export MLFLOW_TRACKING_PASSWORD=@@",
    'export MLFLOW_TRACKING_TOKEN="@@"',
    "AWS_SECRET_ACCESS_KEY=@@ python train.py",
    'KEY_2="${OPENAI_API_KEY:-@@}"',
    "huggingface-cli login \\\n  --token @@",
    "curl -u me:@@ https://example.org",
    'curl -H "X-API-Key: @@" https://example.org',
    "aws configure set aws_secret_access_key @@",
    "secrets:\n  wandb: @@",
    "docker login -u me -p @@",
    "db_password: @@  # do not commit",
    "wandb:\r\n  key: @@\r\n  token: @@\r\n",
    "# password: @@",
    "db: {user: me, password: @@}",
    "password: >-\n  @@",
    "env:\n  - name: HF_TOKEN\n    value: @@",
    "key: ${oc.env:API_KEY,@@}",
    "[default]\naws_secret_access_key = @@",
    '{"apiKey":"@@","auths":{"a":{"auth": "@@"}}}',
]
COMMANDS = [
    "python a.py --token @@ --epochs 1",
    "python a.py --api-key=@@ --hf_token @@ -password @@",
    "python a.py wandb.key=@@ +db.password=@@",
    "python a.py --auth me:@@ --opts wandb.api_key @@",
    "env HF_TOKEN=@@ python a.py",
    "python a.py --data s3://me:@@@bucket/x",
    'python a.py --config \'{"api_key": "@@"}\'',
    "curl -u me:@@ a",
    "bash -c 'export A_TOKEN=@@; wandb login @@ && python a.py --token \"@@\"'",
]
ORDINARY_CODE = """
pad_token = "<pad>"; eos_token = '<|endoftext|>'; unk_token = "UNKNOWN0"; token = tokens[i]
token = "[CLS]"; start_token = "startoftext1"; token = "something"
best(key="accuracy"), best(key="top1_accuracy"), best(key="layer4.conv2.weight"), f(key=conv1x1)
api_key = read_key(); Client(api_key=api_key2, password=args.password, token=None)
API_KEY_VARIABLE = "WANDB_API_KEY"; API_KEY = "WANDB_API_KEY"; password = f"{prefix}abc"
y = a @ b  # https://example.org
url = f"https://{user}:{password}@{host}/a"; fields = ["password", "username"]
parser.add_argument("--token", help="for the hub"); parser.add_argument("--name", default="run")
if kind == "password": "a docstring"
load(token=token, revision="5c38ec7c405ec4b44b94"); tokens_sha256 = "5c38ec7c405ec4b44b94"
embed_tokens = M2M100ScaledWordEmbedding(); f(key="SeamlessM4Tv2ScaledWordEmbedding")
compass = "north-east"; monkey = "banana12x3y4"; forward_pass = "training"
"""
ORDINARY_SETTINGS = """
{"eos_token": "<|endoftext|>", "password": 9206, "secret": 2003, "token": 19204, "key": 3145}
{"mask_token": {"content": "<mask>"}, "use_auth_token": true, "monitor_key": "val/loss"}
secret: 2003
max_tokens: 512
key: val_loss
token: null
api_key: ${oc.env:API_KEY}
credentials: conf/service.json
export HF_TOKEN=$MY_TOKEN; python a.py --token "$HF_TOKEN" --tokenizer bert --key label
cd $PWD; docker login --password-stdin
"""

# A key as services make them has both letters and digits throughout.
SECRETS = st.lists(
    st.tuples(st.text("abcXYZ", min_size=1, max_size=4), st.integers(0, 99)),
    min_size=5,
    max_size=12,
).map(lambda pairs: "".join(f"{letters}{digits}" for letters, digits in pairs))


@given(SECRETS)
def test_a_secret_is_masked_in_every_form_and_once_for_all(secret):
    for form in (*IN_CODE, *IN_SETTINGS):
        is_code, text = form in IN_CODE, form.replace("@@", secret)
        safe = masked(text, is_code)
        assert secret not in safe and masked(safe, is_code) == safe, form
        if is_code:
            compile(safe, "", "exec")
        elif form.startswith("{"):
            json.loads(safe)
    for form in COMMANDS:
        safe = masked_command(words := shlex.split(form.replace("@@", secret)))
        assert secret not in " ".join(safe) and len(safe) == len(words), form


@given(SECRETS, st.text(max_size=20), st.text(max_size=20))
def test_the_value_of_a_secret_variable_is_masked_wherever_it_is(secret, before, after):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MY_SERVICE_TOKEN", secret)
        text = before + secret + after
        assert secret not in masked(text, True) + masked_command([text])[0]


def test_a_short_password_is_masked_in_a_command():
    words = ["a", "--password", "1234", "--token", "abc", "--epochs", "1234"]
    assert masked_command(words) == [
        "a",
        "--password",
        "REDACTED",
        "--token",
        "REDACTED",
        *words[5:],
    ]


def test_ordinary_text_and_commands_are_left_alone():
    assert masked(ORDINARY_CODE, is_code=True) == ORDINARY_CODE
    assert masked(ORDINARY_SETTINGS) == ORDINARY_SETTINGS
    words = shlex.split(
        "python a.py --tokenizer bert --max-tokens 512 --pad_token '[PAD]' --key label "
        "--use-auth-token data --eos-token eos --token-file t.txt model.key=resnet50 --token --fast"
    )
    assert masked_command(words) == words


@pytest.mark.thorough
@pytest.mark.parametrize("package", ["transformers/models", "torchvision", "torch/nn"])
def test_real_source_is_left_alone(package):
    files = list(Path(sysconfig.get_path("purelib"), package).rglob("*.py"))
    assert files and not [file for file in files if masked(text := file.read_text(), True) != text]


def test_variables_and_files_are_known_by_name():
    secret = "HF_TOKEN WANDB_API_KEY PGPASSWORD AWS_ACCESS_KEY_ID OPENAI_KEY DB_PASS SENTRY_DSN"
    others = "PWD OLDPWD PATH TOKENIZERS_PARALLELISM PAD_TOKEN MAX_TOKENS SSH_AUTH_SOCK KEYBOARD"
    assert list(filter(is_secret_name, f"{secret} {others}".split())) == secret.split()
    secret = ".env.local a.pem conf/secrets.yaml hf_token.txt token.json kaggle.json secrets.py"
    others = "special_tokens_map.json added_tokens.json tokenizer.json tokens.txt kaggle.yaml"
    names = f"{secret} {others}".split()
    assert [name for name in names if is_secret_file(PurePath(name))] == secret.split()
