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
    r"(?:password|passwd|secret|(?:api|access|secret|private)_?key|(?:access|auth|api|hf)_?token)"
)
# In each, the group is the secret.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"(?<=\w)://([\w.%~+!$&*=:-]{1,500})@",
        r"(?i)[?&](?:\w{0,20}token|\w{0,20}key|signature|sig|password)=([\w.%~+/-]{8,})",
        r"\b(gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,})",
        r"\b(A[KS]IA[A-Z0-9]{16}\b|sk-[\w-]{30,}|xox[abprs]-[\w-]{20,})",
        rf"""(?i){_NAMES}["']?\]?[ \t]?[:=][ \t]?["']([^"'\s]{{6,}})["']""",
    )
]
# In YAML and INI a value needs no quotes. In code, the same words would be a variable.
_UNQUOTED = re.compile(rf"(?im){_NAMES}[ \t]?[:=][ \t]?([^\"'\s]{{6,}})[ \t\r]*$")


def is_secret_file(path: PurePath) -> bool:
    return bool(_SECRET_FILE.match(path.name))


def holds_private_key(content: bytes) -> bool:
    return bool(_PRIVATE_KEY.search(content))


def masked(text: str, is_code: bool = False) -> str:
    """Replace credentials in URLs, well-known tokens, and values given to names like `password`."""
    for pattern in _SECRETS if is_code else [*_SECRETS, _UNQUOTED]:
        text = pattern.sub(_mask, text)
    return text


def _mask(match: re.Match[str]) -> str:
    start, end = (at - match.start() for at in match.span(1))
    return match[0][:start] + MASK + match[0][end:]
