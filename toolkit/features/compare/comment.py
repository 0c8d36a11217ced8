"""A comparison as a comment for a pull request."""

from ...core.errors import some
from ...parity.verdict import fault_line
from ...report import markdown
from ...report.speed_text import share_tables, speed_text
from . import report
from .config import CompareConfig
from .result import CompareResult

_MAX_FAULTS = 10
_SIGNS = dict.fromkeys(("match", "equivalent", "faster"), "✅") | {"mismatch": "❌"}


def comment_text(config: CompareConfig, result: CompareResult) -> str:
    parity, speed = result.parity, result.speed
    verdicts = {
        "Parity": (parity.verdict, parity.reason),
        "Speed": (speed.verdict, speed_text(speed)),
    }
    signs = _SIGNS | ({speed.verdict: "❌"} if speed.takes_longer else {})
    rows = [(k, f"{signs.get(found, '❔')} {found}: {why}") for k, (found, why) in verdicts.items()]
    rows += [("Fault", fault_line(fault)) for fault in parity.faults[:_MAX_FAULTS]]
    rows += [("Changed", some(list(result.changed_files), 10))] if result.changed_files else []
    rows += [("Untested", text) for text in parity.untested]
    rows += [("Note", text) for text in report.notes(config, result)]
    rows.append(("Set-up", report.setup_text(config, result)))
    tables = [*share_tables(speed.modules, speed.operators), report.speed_table(result)]
    return markdown.comment(report.title(config), rows, tables)
