"""Lays a resumed run over a whole one, and names the state that it did not restore."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from .parting import Parting, differs, part_rows
from .recording import Place, RecordedProcess, Recording, Row

_GENERATORS = {"python_random": "Python's", "numpy_random": "NumPy's", "torch_random": "PyTorch's"}


@dataclass(frozen=True)
class Resume:
    step: int  # of the whole run, at which the resumed one begins
    shared_steps: int  # up to the parting, if there is one
    parting: Parting | None
    lost: dict[str, str]  # the evidence, by cause


def find_resume(whole: Recording, resumed: Recording) -> Resume | None:
    """Return None unless the second begins in a state that the first had reached."""
    pairs = {
        place: (whole.processes[place], process)
        for place, process in resumed.processes.items()
        if place in whole.processes and whole.processes[place].algorithm == process.algorithm
    }
    if not pairs or (step := _meeting(*next(iter(pairs.values())))) is None:
        return None
    ranks = [_follow(*pair, place, step) for place, pair in pairs.items()]
    return min(ranks, key=lambda r: (r.parting is None, not r.lost, r.shared_steps))


def _meeting(whole: RecordedProcess, resumed: RecordedProcess) -> int | None:
    """Go by the weights, or where those were not restored, by the optimizer's state."""
    began, fresh = resumed.first.get("before"), whole.first.get("before")
    if not began or not fresh or all(began[key] == fresh[key] for key in ("weights", "state")):
        return None
    best, step, since = (False, False), None, None
    for row in whole.rows():
        if since is not None and row.get("optimizer") == since:  # other optimizers step between
            step, since = row["step"], None
        fit = (
            row.get("weights") == began["weights"],
            bool(began["state"]) and row.get("state") == began["state"],
        )
        if fit > best:
            best, step, since = fit, row["step"] + 1, row.get("optimizer")
    if step is None:
        return _by_batch(whole, resumed)
    return None if not best[1] and began["weights"] == fresh["weights"] else int(step)


def _by_batch(whole: RecordedProcess, resumed: RecordedProcess) -> int | None:
    """With neither restored, it still is a resume if it has the batches of just the last steps."""
    step = whole.steps - resumed.steps
    rest = zip(islice(whole.rows(), max(step, 0), None), resumed.rows(), strict=False)
    is_tail = all("inputs" in a and a["inputs"] == b.get("inputs") for a, b in rest)
    return step if step > 0 and is_tail and differs(whole.first, resumed.first, "inputs") else None


def _follow(whole: RecordedProcess, resumed: RecordedProcess, place: Place, begin: int) -> Resume:
    held: dict[int, Row] = {}  # the whole run's last step of each optimizer
    lost: dict[str, str] = {}
    previous: Row = {}
    later = resumed.rows()
    for row in whole.rows():
        if row["step"] >= begin:
            if (theirs := next(later, None)) is None:
                break
            ours = row | {"before": row.get("before") or held.get(row.get("optimizer", 0), {})}
            lost |= _lost_at_start(ours["before"], theirs.get("before", {}))
            if found := part_rows(ours, theirs):
                parting = Parting(row["step"], *found, place, (ours, theirs))
                if "weights" in lost:
                    parting = replace(parting, what="the weights differ as it begins")
                lost = dict(_lost_since(previous, ours, theirs)) | lost
                return Resume(begin, row["step"] - begin, parting, _by_phase(lost, parting))
        held[row.get("optimizer", 0)] = previous = row
    return Resume(begin, previous["step"] + 1 - begin, None, {})


def _lost_at_start(ours: Row, theirs: Row) -> dict[str, str]:
    lost = {}
    if differs(ours, theirs, "weights"):
        lost["weights"] = "It begins with other weights than the whole run had there."
    if differs(ours, theirs, "state"):
        lost["optimizer_state"] = (
            "The optimizer's state has other values or another dtype than the whole run's had."
            if theirs["state"]
            else "The optimizer begins with no state, such as momentum."
        )
    return lost


def _lost_since(previous: Row, ours: Row, theirs: Row) -> Iterator[tuple[str, str]]:
    """`previous` and `ours` are steps of the whole run."""
    if differs(ours, theirs, "rates"):
        rates = ", not ".join(" and ".join(map(repr, row["rates"][:3])) for row in (theirs, ours))
        yield "learning_rate", f"The learning rate is {rates}."
    elif differs(ours, theirs, "settings"):
        yield "optimizer_state", "A setting of the optimizer differs, such as its momentum."
    elif "gradients" in ours and ours["gradients"] == theirs.get("gradients"):
        yield "optimizer_state", "Equal weights, gradients and rates give another update."
    before, after = previous.get("random", {}), ours.get("random", {})
    at_forward: Row = ours.get("forward_random") or after
    other_forward: Row = theirs.get("forward_random") or theirs.get("random", {})
    other_data = differs(ours, theirs, "inputs" if "inputs" in ours else "batches")
    for_data, for_model = [], []
    for name in (name for name in _GENERATORS if differs(at_forward, other_forward, name)):
        started = ours.get("loaders", [])
        # A loader's start always moves PyTorch's generator, also where nothing follows from it.
        is_idle = name == "torch_random" and started and not any(s["draws"] for s in started)
        if other_data and differs(before, at_forward, name) and not is_idle:
            for_data.append(name)
        elif differs(at_forward, after, name):
            # If it was right when the loader started anew, only that start has moved it.
            restarts = (start["random"].get(name) for start in theirs.get("loaders", []))
            if not (other_data and before.get(name) in restarts):
                for_model.append(name)
    if other_data and not for_data:
        yield "data_order", "It goes on with another batch than the whole run did."
    if names := [_GENERATORS[name] for name in (*for_data, *for_model)]:
        yield (
            "random_state",
            f"{' and '.join(names)} generator is in another state, and is drawn from.",
        )


def _by_phase(lost: dict[str, str], parting: Parting) -> dict[str, str]:
    """Put first what acts first."""
    order = ["weights", "data_order", "random_state", "optimizer_state", "learning_rate"]
    if parting.phase in ("backward", "update"):  # the forward pass was right
        del order[:3]
    return {cause: lost[cause] for cause in order if cause in lost}
