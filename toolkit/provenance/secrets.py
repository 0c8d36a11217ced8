"""Keeps likely secrets out of what a run stores.

A rerun executes the stored text, so a word such as `token` or `key` is not enough: in machine
learning they seldom mean a credential. The value must then look like one too.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Literal

MASK = "REDACTED"

Span = tuple[int, int]

_SECRET_FILE = re.compile(
    r"\.env($|\.|rc$)|.*\.(env|pem|key|p12|pfx|jks|ppk|token|secrets?)$|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.(netrc|pypirc|npmrc|pgpass|git-credentials)$|kaggle\.json$"
    r"|((my|local)_?)?(secrets?|credentials?|creds|api[_-]?keys?)(\.py)?$"
    r"|(.*[._-])?(secrets?|credentials?|creds|passwords?|api[_-]?keys?|service[_-]account)"
    r"([._-].*)?\.(json|ya?ml|toml|ini|cfg|conf|txt)$"
    r"|(.*\b|.*_)?(api|access|auth|hf|github|wandb)[._-]?(tokens?|key)(\.(json|ya?ml|toml|txt))?$"
    r"|token(\.(json|txt|pickle))?$",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-{5}BEGIN [A-Z ]{0,20}PRIVATE KEY")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r".*(passw(or)?ds?|passphrase|secrets?|credentials?)$")
_TRAILING = {"base", "dev", "id", "prod", "str", "test", "value"}  # as in SECRET_KEY_BASE
_ALONE = ("auth", "pass", "pwd")  # in lower case: PWD is the working folder
_OF_A_SERVICE = re.compile(
    r"access|account|admin|anthropic|api|app|auth|aws|azure|bearer|bot|client|comet|databricks|db"
    r"|deploy|encryption|gh|github|gitlab|hf|hub|huggingface|kaggle|license|master|mlflow|mysql"
    r"|neptune|oauth|openai|pg|private|redis|refresh|secret|session|signing|slack|smtp"
    r"|subscription|telegram|tracking|wandb"
)
_OF_A_TEXT = re.compile(
    r"audio|begin|blank|bo[a-z]|cache|class|cls|delimiter|end|eo[a-z]|first|image|lang|last|mask"
    r"|next|oov|pad|padding|per|placeholder|sep|separator|sos|special|start|stop|unk|unknown|video"
)

# In each pattern, the group is the secret. It is tried only on text that has one of the words
# beside it, which is ten times faster.
_KNOWN_FORMS = {
    re.compile(pattern): words.split()
    for pattern, words in {
        r"://(?<=\w://)([\w.%~+-]{0,200}:[^\s/'\"{}$][^\s/'\"{}]{0,300}|[\w.%~+=-]{1,500})@": "://",
        r"[?&](?i:[\w-]{0,20}(?:token|key|signature|credential)|sig|password)=([\w.%~+/-]{8,})": "? &",  # noqa: E501
        r"\b(gh[pousr]_\w{30,}|github_pat_\w{30,})": "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
        r"\b(glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,})": "glpat- hf_ pypi-",
        r"\b(A[KS]IA[A-Z0-9]{16}\b|xox[abprs]-[\w-]{20,})": "akia asia xox",
        r"(?<![\w-])(sk-(?=[\w-]*[A-Z\d])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,})": "sk- k_live k_test",  # noqa: E501
        r"\b(AIza[\w-]{35}|ya29\.[\w-]{20,}|dapi[0-9a-f]{32})": "aiza ya29. dapi",
        r"\b((?:wandb_v1|npm|gsk|r8)_(?=\w*\d)[A-Za-z0-9]{20,}\w*)": "wandb_v1_ npm_ gsk_ r8_",
        r"\b(eyJ[\w-]{8,1000}\.eyJ[\w-]{8,}\.[\w-]*)": ".eyj",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{12,})": "hooks",
        r"\bbot(\d{6,}:[\w-]{30,})": "/bot",
        r"\bBearer ((?=[\w.~+/-]*\d)[\w.~+/=-]{8,})": "bearer",
        r"(?i)authorization\W{1,6}(?:basic|bearer|token) ([\w.~+/=-]{8,})": "authorization",
        r"\bmysql\w* [^\n]{0,200}?(?<= )-p([^\s'\"$]{4,})": "mysql",
        r"\becho ['\"]?([^\s'\"$]{4,})['\"]? *\| *[\w -]{1,40} login\b": "login",
        r"\bwandb login(?: +--\w+)* +['\"]?(\w[\w-]{7,})": "wandb",
        r"\b(?:curl|wget)\b[^\n]{0,200}? (?:-u|--user)[ =]['\"]?[^\s:]+:([^\s'\"$]+)": "curl wget",
        r"\b(?:docker login|sshpass)\b[^\n]{0,200}? ?-p ?['\"]?([^\s'\"$]{4,})(?<!-stdin)(?=[\s'\"]|$)(?<!assword)": "login sshpass",  # noqa: E501
        r"\blogin\(\s*(?:(?:key|token)\s*=\s*)?['\"]([^\s'\"{]{8,})['\"]\s*(?:\)|,\s*\w+\s*=)": "login(",  # noqa: E501
        r"(?:\bauth\s*=\s*|Auth|\blogin)\(\s*[^\s,()]+\s*,\s*['\"]([^'\"\n{]{4,})['\"]\s*\)": "auth login(",  # noqa: E501
    }.items()
}

# Lengths are bounded, so that no text takes quadratic time.
# The end of a name that may be a secret's. It is looked for in lower-case text.
_NAME_END = re.compile(
    r"(?:pass(?:wo?r?ds?|phrase)?|pwd|secrets?|token|key|credentials?|auth|pat)"
    rf"(?:[_-]?(?:\d+|{'|'.join(sorted(_TRAILING))}))?(?![\w.-])"
)
_QUOTED = r"""[rRbBuU]?(?P<quote>\"\"\"|'''|\\?["'])(?P<value>(?:\\.|[^\\\n]){1,4000}?)(?P=quote)"""
_BARE = r"""(?P<value>[^\s"'`;&|,)\]}\\][^\s"'`;&\\]{0,1000})"""
_LINE = r"""(?P<value>[^\s"'#|>&*!\[{][^\n\r]{0,1000}?)(?=[ \t]+#|[ \t]*\r?$)"""
# What follows the name, by the way in which it is given its value.
_ASSIGNED = re.compile(
    rf"""(?:\\?["']\]?)?[ \t]*(?::[ \t]*[\w.\[\] |]{{1,40}}?[ \t]*=|[:=]|:=|=>)[ \t]*"""
    rf"""(?:(?:SecretStr)?\(\s*|\\\n\s*)?{_QUOTED}"""
)
_DEFAULT = re.compile(rf"""["'](?:\s*,\s*(?:default\s*=\s*)?|\s*\)\s*or\s+){_QUOTED}""")
_BEFORE_DEFAULT = re.compile(r"""(?:get|env|setdefault)\(\s*["']$""")
_OPTION_DEFAULT = re.compile(rf"""["'][^()]{{0,300}}?\bdefault\s*=\s*{_QUOTED}""")
_OPTION = [re.compile(rf"[ \t]+(?:\\\n\s*)?{_QUOTED}"), re.compile(rf"[ \t]+(?!-){_BARE}")]
_LISTED_OPTION = re.compile(rf"""["']\s*,\s*(?!["']-){_QUOTED}""")
_JOINED = re.compile(rf"={_BARE}")
_SETTING = [
    re.compile(rf"(?m)(?::[ \t]+|[ \t]+=[ \t]*|=[ \t]+|:[ \t]*[|>][+-]?[ \t]*\r?\n\s*){_LINE}"),
    re.compile(r"""["']?\r?\n[ \t]*value:[ \t]*["']?(?P<value>[^\s"']+)"""),
]
_INLINE = re.compile(r"""(?::[ \t]+|:?-|,(?=[^\s{}]{1,1000}\}))(?P<value>[^\s"'`;,{}\[\]]+)""")
_ELEMENT = re.compile(r">(?P<value>[^\s<]+)</")

_COMMENT = re.compile(r"(?m) ?[:=] +(?P<value>[^\s\d]{0,100}\d\S{0,1000})[ \t\r]*$")
# However it is written, a random text just after such a word is taken for a secret.
_NEARBY = re.compile(
    r"(?:passw(?:or)?ds?|secrets?|credentials?|tok(?:ens?)?|(?:api|access|wandb)[ _-]?keys?)"
    r"(?![a-z])(?!\w{0,20}(?:dir|file|hash|id|md5|name|path|revision|sha|url))\w{0,20}"
    r"""["']?(?:: [\w.\[\]]{1,30} =|[ \t]*[:=]| )\s{0,12}"""
    r"""(?:[!&]+\w+ |\w+: |\w+\(default=|["']\w+["'], |\[)?(?:f?["'])?"""
    r"""(?P<values>[\w+/=-]{10,200}(?:["']?, ?["']?[\w+/=-]{10,200}(?=["',\]]))*)"""
)

_NO_VALUE = re.compile(
    rf"(?i)(true|false|none|null|yes|no|off|auto|str|bool|int|required|optional|\?+|{MASK})$"
    r"|\$[{(]|\$([a-z_]+|(?-i:[A-Z][A-Z\d_]*))$|%[(s]|<.*>$|\[.*\]$|\{.*\}$|\W+$"
    r"|[\w~./-]+\.(json|ya?ml|toml|ini|cfg|txt|env|pem|key)$"
)
_VARIABLE_NAME = re.compile(r"[A-Z]+(_[A-Z]+)+$")
_PLAIN = re.compile(r"[\w+/=.:~-]{8,}$", re.ASCII)
_VALUE = re.compile(r"[\w+/=-]+")
_CAPITALISED = re.compile(r"[A-Z][a-z]{3,}")
_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_SWITCH = re.compile(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)")


def is_secret_file(path: PurePath) -> bool:
    return bool(_SECRET_FILE.match(path.name))


def holds_private_key(content: bytes) -> bool:
    return bool(_PRIVATE_KEY.search(content))


def is_secret_name(name: str) -> bool:
    """Say whether an environment variable of this name is likely to hold a secret."""
    return _sense(name) is not None or name.upper().endswith(("_DSN", "WEBHOOK", "WEBHOOK_URL"))


def masked(text: str, is_code: bool = False) -> str:
    """Replace credentials in URLs, well-known tokens, and values given to names like `password`.

    So are the values of secret environment variables. With `is_code`, a value without quotes is
    a variable, as in Python and unlike in YAML or a shell script.
    """
    spans = [*_of_named_values(text, is_code), *_of_known_forms(text), *_of_variables(text)]
    return _replaced(text, spans)


def masked_command(words: Sequence[str]) -> list[str]:
    """Return a command's words, as many as before, without their secrets."""
    safe: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        takes_value = re.fullmatch(r"--?(?!-|use[_-]|no[_-])[\w.-]+|\w+(\.\w+)+", before)
        if takes_value and not word.startswith("--") and _is_secret(before, word):
            safe.append(MASK)
        elif equals and re.fullmatch(r"\+{0,2}[\w.-]+", name) and _is_secret(name, value):
            safe.append(f"{name}={MASK}")
        else:
            word = _replaced(word, _of_variables(word, even_words=True))
            # Some forms span words, such as `curl -u USER:PASSWORD`.
            lead = " ".join([*(w for w in safe[-8:] if not re.search(r"\s", w)), ""])
            spans = [(a - len(lead), b - len(lead)) for a, b in _of_known_forms(lead + word)]
            safe.append(masked(_replaced(word, (span for span in spans if span[0] >= 0))))
    return safe


def masked_settings(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: masked(text) for name, text in settings.items()}


def _replaced(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _of_known_forms(text: str) -> Iterator[Span]:
    lower = text.lower()
    for pattern, words in _KNOWN_FORMS.items():
        if any(word in lower for word in words):
            yield from (match.span(1) for match in pattern.finditer(text))


@lru_cache(maxsize=4096)
def _sense(name: str) -> Literal["secret", "token", "key"] | None:
    """Say what a name stands for. `token` and `key` leave it to the value."""
    words = [word.lower() for word in _WORD.findall(name)]
    trailing = words.pop() if len(words) > 1 and words[-1] in _TRAILING else None
    *_, kind, last = ["", "", *words]
    if _PASSWORD.match(last):
        return None if trailing == "id" or kind in ("no", "use", "ask", "has") else "secret"
    if glued := re.fullmatch(r"(.+)(key|token|pass)", last):
        kind, last = glued.groups()
        if not _OF_A_SERVICE.fullmatch(kind):
            return None
    if last in ("token", "key", "pass", "pwd", "pat", "auth") and _OF_A_SERVICE.fullmatch(kind):
        return "secret"
    if trailing == "id" or _OF_A_TEXT.fullmatch(kind):
        return None
    if last == "token" or (last in ("pwd", "auth") and kind) or name.strip("-") in _ALONE:
        return "token"
    return "key" if last == "key" else None


def _is_secret(name: str, value: str) -> bool:
    sense = _sense(name)
    if sense is None or _NO_VALUE.match(value):
        return False
    if value.upper() == name.upper() or (_VARIABLE_NAME.match(value) and _sense(value)):
        return False  # it says where the secret is
    if sense == "secret":
        return len(value) >= 3
    if sense == "key":
        return bool(_PLAIN.match(value)) and _is_random(value)
    if name.lstrip("-").lower() == "token" and (name.isupper() or name.startswith("-")):
        return len(value) >= 3
    is_word = re.fullmatch(r"[A-Za-z]?[a-z]{0,15}([_.-][a-z]{1,15})*|[A-Z_]{1,20}", value)
    return bool(_PLAIN.match(value)) and not is_word


def _is_random(value: str) -> bool:
    """A name such as `conv1x1` changes between letters and digits less often than a key does.

    One such as `M2M100ScaledEmbedding` is mostly words.
    """
    runs = (run for run in _RUN.findall(value) if len(_CAPITALISED.sub("", run)) > len(run) / 2)
    return any(len(_SWITCH.findall(run)) >= 4 or len(run) >= 32 for run in runs)


def _of_named_values(text: str, is_code: bool) -> Iterator[Span]:
    lower = text.encode("ascii", "replace").decode().lower()  # of the same length
    for nearby in _NEARBY.finditer(lower):
        start, end = nearby.span("values")
        line = text[max(0, start - 200) : start].rpartition("\n")[2]
        is_text = not is_code or line.endswith(("'", '"')) or "#" in line
        values = _VALUE.finditer(text, start, end) if is_text else ()
        yield from (value.span() for value in values if _is_random(value[0]))
    for hint in _NAME_END.finditer(lower):
        start, end = hint.span()
        if text[end : end + 1] in ("", "(", ")", "[", "]"):
            continue
        while (
            start and end - start < 80 and (text[start - 1].isalnum() or text[start - 1] in "_.-")
        ):
            start -= 1
        if _sense(name := text[start:end]) is None:
            continue
        before = text[max(0, start - 200) : start]
        for pattern in _ways_to_give(name, before, is_code):
            if match := pattern.match(text, end):
                value = match["value"]
                # Among code, `api_key=other_key` is no text unless it looks like a key.
                is_doubtful = is_code and pattern is _JOINED and not _is_shell(name, before)
                # A vocabulary numbers its words, and `secret` is one.
                is_index = pattern in (*_SETTING, _INLINE) and re.fullmatch(r"\d{1,5}", value)
                if is_index or (is_doubtful and not _is_literal(value)):
                    break
                if _is_secret(name, value):
                    yield match.span("value")
                break


def _ways_to_give(name: str, before: str, is_code: bool) -> list[re.Pattern[str]]:
    """Return the forms in which a value may follow this name, given the text before it."""
    line = before.rpartition("\n")[2]
    if name.startswith("--"):
        if line.endswith(("'", '"')):
            is_declared = re.search(r"(argument|option)\(\s*(['\"]-\w+['\"],\s*)?.$", before)
            return [_OPTION_DEFAULT] if is_declared else [_LISTED_OPTION, _ASSIGNED, _JOINED]
        return [_ASSIGNED, _JOINED, *_OPTION]
    if _BEFORE_DEFAULT.search(before):
        return [_DEFAULT]
    if line.endswith("<"):
        return [_ELEMENT]
    is_quoted = line.endswith(("'", '"'))
    if is_quoted and re.search(r"\b(if|elif|while|case)\b|[=!]= *.$", line) and "{" not in line:
        return []  # as in `if name == "token": "..."`
    ways = [_ASSIGNED, _JOINED]
    if not is_code and re.fullmatch(r"[\s#;-]*(name: *)?", line):
        return [*ways, *_SETTING]
    if not is_code and re.search(r"[{,:] *$", line):  # {a: 1, password: x}, ${PASSWORD:-x}
        return [*ways, _INLINE]
    return [*ways, _COMMENT] if re.search(r"#[\w ]*$", line) else ways


def _is_shell(name: str, before: str) -> bool:
    return name.startswith("--") or before.endswith(("export ", "env ", ";"))


def _is_literal(value: str) -> bool:
    return bool(re.match(r"[\w+/-]+=*($|[,;)])", value)) and _is_random(value)


def _of_variables(text: str, even_words: bool = False) -> Iterator[Span]:
    for name, value in os.environ.items():
        if len(value) < 6 or value not in text or not is_secret_name(name):
            continue
        # An everyday value, such as `postgres`, would match much source that is no secret.
        is_everyday = re.fullmatch(r"[a-z]{1,11}|\d{1,7}", value)
        if _NO_VALUE.match(value) or (is_everyday and not even_words):
            continue
        if _sense(name) != "key" or _is_random(value) or not re.fullmatch(r"[a-z_./-]+", value):
            yield from (match.span() for match in re.finditer(re.escape(value), text))
