"""Lists the packages that this interpreter can import."""

import os
import re
import sys
from contextlib import suppress

# Names of metadata folders. Reading them takes a millisecond, where parsing the metadata takes 300.
_METADATA = re.compile(r"([^-]+)-([^-]+?)(-py[\d.]+.*)?\.(dist|egg)-info")


def installed_packages() -> dict[str, str]:
    """Return the version of each distribution, by its normalised name."""
    found: dict[str, str] = {}
    for folder in filter(None, sys.path):
        with suppress(OSError):
            for match in filter(None, map(_METADATA.fullmatch, os.listdir(folder))):  # noqa: PTH208
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(found.items()))
