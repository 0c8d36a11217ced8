"""What a check is, and what it is given."""

import importlib.util
import re
import time
import traceback
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

MODELS = Path(__file__).with_name("models.py")
CHECKS = {}


class Unexpected(Exception):
    """A check ran, and found something else than it must."""


def expect(what, found, wanted):
    if found != wanted:
        raise Unexpected(f"{what} is {found!r}, and should be {wanted!r}")


@dataclass(frozen=True)
class Rig:
    device: str
    pool: object
    folder: Path

    def seconds(self, on_gpu):
        """On a CPU a time means nothing here, so take the least that gives samples."""
        return on_gpu if self.device == "cuda" else 0.3

    @contextmanager
    def parsed(self, recipe, **options):
        """Yield what a recipe gets for these options, without calling it."""
        given = {"device": self.device, "threads": 1, "timeout": 240, **options}
        if self.device == "cpu" and any(option.name == "allocator" for option in recipe.params):
            given["allocator"] = "system"  # a steady one would outlast a worker in this process
        words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        with recipe.make_context(recipe.name, words) as parsed:
            yield parsed.obj, parsed.params


@dataclass(frozen=True)
class Check:
    function: Callable[[Rig], dict]  # returns its figures
    needs: tuple[str, ...]  # modules that its workers import
    is_timed: bool  # its figures hold times, so it gets the GPU to itself
    is_slow: bool  # on a CPU, where only `make thorough-test` runs it


def check(*needs, is_timed=False, is_slow=False):
    def enter(function):
        CHECKS[function.__name__] = Check(function, ("numpy", "torch", *needs), is_timed, is_slow)
        return function

    return enter


def outcome(error=None, lacks=(), seconds=None, figures=None):
    if lacks:
        error = f"this Python lacks {', '.join(lacks)}"
    status = "failed" if error else "passed"
    found = {"error": error, "lacks": list(lacks), "seconds": seconds, "figures": figures}
    return {"status": status, **found}


def attempt(name, device, folder, in_process):
    """Run one check, with its logs in `folder`. Whatever goes wrong is its outcome."""
    if lacks := [module for module in CHECKS[name].needs if not importlib.util.find_spec(module)]:
        return outcome(lacks=lacks)
    folder.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    try:
        from toolkit.backends.pool import Pool
        from toolkit.core.result_file import plain

        with closing(Pool(folder, in_process)) as pool:
            figures = plain(CHECKS[name].function(Rig(device, pool, folder)))
        if pool.described:
            used = any(worker.gpu for worker in pool.described.values())
            expect("whether a worker used the GPU", used, device == "cuda")
    except Exception as error:
        (folder / "failure.log").write_text(traceback.format_exc())
        lacks = re.findall(r"(?:No module named '|import of )(\w+)", str(error))[:1]
        return outcome(f"{type(error).__name__}: {error}", lacks, time.monotonic() - started)
    return outcome(seconds=time.monotonic() - started, figures=figures)
