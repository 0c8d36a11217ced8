"""Keeps likely secrets out of what a run stores."""

import re
from pathlib import PurePath

MASK = "REDACTED"

_SECRET_FILE = re.compile(
    r"\.env($|\.)|.*\.(env|pem|key|p12|pfx|jks|ppk)$|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|pypirc|npmrc)$"
    r"|(.*[._-])?(secrets?|credentials?|tokens?|passwords?|service[_-]account|kaggle)"
    r"([._-].*)?\.(json|ya?ml|toml|ini|cfg|txt)$",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-{5}BEGIN [A-Z ]{0,20}PRIVATE KEY")
_NAMES = (
    r"(?:password|passwd|secret|(?:api|access|secret|private|wandb)_?key"
    r"|(?:access|auth|api|hf)_?token)"
)
_NAME_HINTS = "passw secret token apikey accesskey privatekey i_key s_key e_key b_key wandbkey"
# In each pattern, the group is the secret. It is tried only on text that has one of the words
# beside it, which is ten times faster.
_SECRETS = {
    re.compile(pattern): words.split()
    for pattern, words in {
        r"://(?<=\w://)([\w.%~+!$&*=:-]{1,500})@": "://",
        r"[?&](?i:\w{0,20}token|\w{0,20}key|signature|sig|password)=([\w.%~+/-]{8,})": "? &",
        r"\b(gh[pousr]_\w{30,}|github_pat_\w{30,})": "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
        r"\b(glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,})": "glpat- hf_",
        r"\b(A[KS]IA[A-Z0-9]{16}\b|sk-[\w-]{30,}|xox[abprs]-[\w-]{20,})": "akia asia sk- xox",
        rf"""(?i){_NAMES}["']?\]?[ \t]?[:=][ \t]?["']([^"'\s]{{6,}})["']""": _NAME_HINTS,
    }.items()
}
# In YAML and INI a value needs no quotes. In code, the same words would be a variable.
_UNQUOTED = {
    re.compile(rf"(?im){_NAMES}[ \t]?[:=][ \t]?([^\"'\s]{{6,}})[ \t\r]*$"): _NAME_HINTS.split()
}


def is_secret_file(path: PurePath) -> bool:
    return bool(_SECRET_FILE.match(path.name))


def holds_private_key(content: bytes) -> bool:
    return bool(_PRIVATE_KEY.search(content))


def masked(text: str, is_code: bool = False) -> str:
    """Replace credentials in URLs, well-known tokens, and values given to names like `password`."""
    lower = text.lower()
    for pattern, words in (_SECRETS if is_code else _SECRETS | _UNQUOTED).items():
        if any(word in lower for word in words):
            text = pattern.sub(_mask, text)
    return text


def _mask(match: re.Match[str]) -> str:
    start, end = (at - match.start() for at in match.span(1))
    return match[0][:start] + MASK + match[0][end:]
