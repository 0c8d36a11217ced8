"""Installs the packages that a run recorded, for its host and for each worker with its own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...backends.environments import Environment
from ...backends.oneflow_env import BUILD_PINS
from ...core.errors import SamerunError

_PIN = re.compile(r"[a-z0-9][a-z0-9-]*==[0-9][A-Za-z0-9.+!_]*")


def rebuild(provenance: Mapping[str, Any]) -> tuple[Path, dict[str, str]]:
    """Return the host's interpreter, and the settings that give workers theirs."""
    host = rebuilt_python(provenance, "recorded host")
    settings = {}
    for role, worker in provenance["workers"].items():
        if (option := f"{role}_python") in provenance["settings"]:
            is_own = worker["executable"] != provenance["executable"]
            settings[option] = str(rebuilt_python(worker, f"recorded {role}")) if is_own else "auto"
    return host, settings


def rebuilt_python(recorded: Mapping[str, Any], title: str) -> Path:
    """Build an environment of exactly these packages, or find it in the cache."""
    pins = [f"{n}=={version}" for n, version in recorded["packages"].items() if n != "samerun"]
    version = ".".join(recorded["python"].split(".")[:2])
    # These come from the store, and a line of requirements could also name a URL or an option.
    if odd := [pin for pin in (*pins, f"python=={version}") if not _PIN.fullmatch(pin)]:
        raise SamerunError(f"The {title} environment cannot be rebuilt: {odd[0]!r} is no version.")
    text = "".join(f"{pin}\n" for pin in pins)
    return Environment(
        "recorded", title, version, text, BUILD_PINS.read_text(), exact=True
    ).ensure()
