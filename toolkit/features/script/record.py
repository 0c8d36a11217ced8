"""How a script's run, and a judgement of two, appear in result.json and in MLflow."""

import signal
from dataclasses import replace

from ...core.errors import SamerunError, WorkKilled
from ...core.records import Record
from .foreground import STOP_SIGNALS
from .judge import caveats, curve
from .recording import Recording
from .result import Judgement, ScriptResult


class ScriptFailed(SamerunError):
    """The script's exit code is to be ours. `number` is the signal that ended it, if one did."""

    def __init__(self, message: str, returncode: int) -> None:
        super().__init__(message)
        self.number = -returncode if returncode < 0 else None
        self.exit_code = returncode if returncode > 0 else 128 - returncode


class ScriptKilled(ScriptFailed, WorkKilled):
    pass


def ending(returncode: int, asked_to_stop: bool = False) -> ScriptFailed | None:
    """A shell reports a signal as 128 and its number."""
    if not returncode:
        return None
    how = (
        f"was ended by {_signal_name(returncode)}"
        if returncode < 0
        else f"exited with {returncode}"
    )
    is_killed = asked_to_stop or -returncode in STOP_SIGNALS or returncode - 128 in STOP_SIGNALS
    return (ScriptKilled if is_killed else ScriptFailed)(f"The script {how}.", returncode)


def _signal_name(returncode: int) -> str:
    return next((s.name for s in signal.Signals if s == -returncode), f"signal {-returncode}")


def script_result(run: Recording) -> ScriptResult:
    code = run.facts.returncode
    result = ScriptResult(
        exit_code=128 - code if code and code < 0 else code,
        signal=_signal_name(code) if code and code < 0 else None,
        steps=run.steps,
        ranks=len({rank for _, rank in run.processes}),
        seconds=round(run.facts.seconds, 2),
        files_written=sum(not output.is_folder for output in run.facts.outputs.values()),
        notes=tuple(caveats(run)),
        curves=(curve(run),),
        rates=curve(run, of_rate=True),
    )
    if not run.leaders:
        return result
    last = run.leaders[-1].last
    first_loss = run.leaders[0].first.get("loss")
    return replace(
        result, first_loss=first_loss, last_loss=last.get("loss"), weights=last.get("weights")
    )


def script_record(result: ScriptResult) -> Record:
    record = Record(tags=divergence_tags(result))
    record.add("run/steps", result.steps).add("run/seconds", result.seconds)
    return record.add("run/exit_code", result.exit_code)


def divergence_tags(found: Judgement) -> dict[str, str]:
    tags: dict[str, str] = {"run.verdict": found.verdict} if found.verdict else {}
    if divergence := found.divergence:
        causes = [cause.cause for cause in (divergence, *divergence.further)]
        tags |= {"run.cause": ", ".join(causes), "run.diverged_at": str(divergence.step)}
    return tags
