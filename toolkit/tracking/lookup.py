"""Finds the run that a user means by its id, a start of its id, or its name."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from ..core.errors import InputError
from .listing import ListedRun, RunListing
from .store import Store

RUN_SCHEME = "runs:/"
MIN_START = 4  # as in git: a mistyped name such as "b" must not pick a run by chance
_MAX_SHOWN = 10
_ID = re.compile(r"[0-9a-f]{32}")


def find_run(store: Store, text: str) -> str:
    """Return the whole id. A text that fits no run, or several, is an `InputError`."""
    return _find(store, [text])[1]


def with_whole_id(store: Store, uri: str) -> str:
    """Put the whole id into a `runs:/RUN/PATH`. Any other text is returned as it is."""
    rest = uri.strip().removeprefix(RUN_SCHEME)
    if rest == uri.strip() or rest.startswith("/"):  # runs://PROFILE/ names another store
        return uri
    # A name may hold slashes, so any of them may be the one before the path.
    text, run_id = _find(store, [rest[: end.start()] for end in re.finditer(r"/|\Z", rest)])
    return f"{RUN_SCHEME}{run_id}{rest.removeprefix(text)}"


def _find(store: Store, readings: Sequence[str]) -> tuple[str, str]:
    """Return the reading that names a run, and that run's id."""
    first = readings[0]
    store.require_existing()
    if _ID.fullmatch(whole := first.strip().lower()) and _exists(store, whole):
        return first, whole  # what is stored must mean the same run, whatever others are called
    if not first.strip():
        raise InputError("The run is empty. Give its name or its id: `samerun runs` lists them.")
    listing = RunListing(store)
    found = {
        (text, run.run_id): run
        for text in readings
        for run in islice(_fitting(listing, text), _MAX_SHOWN + 1)
    }
    if len(found) > 1:
        raise _refusal(f"{first!r} fits several runs. Give the id of one:", found.values())
    if found and not next(iter(found.values())).deleted:
        return next(iter(found))
    gone = chain(found.values(), *(listing.having({"name": t}, deleted=True) for t in readings))
    if runs := list(islice(gone, _MAX_SHOWN + 1)):
        raise _refusal(f"{first!r} fits only deleted runs. Give the whole id to use one:", runs)
    if _is_hex(whole) and (runs := list(islice(listing.starting(whole), _MAX_SHOWN + 1))):
        raise _refusal(f"{first!r} is too short. Give at least {MIN_START} characters of:", runs)
    raise InputError(f"The store {store} has no run {first!r}. `samerun runs` lists its runs.")


def _fitting(listing: RunListing, text: str) -> Iterator[ListedRun]:
    """Deleting a run frees its name, but a start of its id never comes to mean another run."""
    own = os.environ.get("MLFLOW_RUN_ID")  # `mlflow run` has made and named it already
    for name in dict.fromkeys([text, text.strip()]):
        yield from (run for run in listing.having({"name": name}) if run.run_id != own)
    if len(start := text.strip().lower()) >= MIN_START and _is_hex(start):
        yield from listing.starting(start)


def _is_hex(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{1,32}", text))


def _exists(store: Store, run_id: str) -> bool:
    from mlflow.exceptions import MlflowException

    with store.reporting_failure():
        try:
            store.connect().get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
    return True


def _refusal(heading: str, runs: Iterable[ListedRun]) -> InputError:
    lines = [
        f"  {run.run_id}  {run.local_time}  {run.status}  {run.name!r} in {run.experiment!r}"
        + (f", under {run.parent_run_id}" if run.parent_run_id else "")
        + (", deleted" if run.deleted else "")
        for run in runs
    ]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN:] = ["  and more, which `samerun runs --children --limit all` lists"]
    return InputError("\n".join([heading, *lines]))
