"""The `samerun` command: its subcommands, its logging, and how it ends."""

import io
import logging
import sys
import traceback
from typing import Any

import click

from recipes.bisect import bisect
from recipes.compare import compare
from recipes.eval_crnn import eval_crnn
from recipes.export_crnn import export_crnn
from recipes.flops import flops
from recipes.pointcloud import pointcloud
from recipes.profile_ops import profile_ops
from recipes.reproduce import reproduce
from recipes.run import run
from recipes.speed import speed
from recipes.tools.conformance import conformance
from recipes.tools.diff import diff
from recipes.tools.doctor import doctor
from recipes.tools.image import image
from recipes.tools.ocr import ocr
from recipes.tools.runs import runs
from recipes.tools.ui import ui
from recipes.tools.upload import upload
from recipes.train_crnn import train_crnn
from toolkit import __version__
from toolkit.core.errors import SamerunError, os_error_text
from toolkit.core.interrupts import Interrupted, interruptible, stop_with_parent
from toolkit.runs.context import launcher_pid

# The sections of `samerun --help`. Each summary fits one line of a narrow terminal.
_SECTIONS: dict[str, dict[click.Command, str]] = {
    "Compare two implementations": {
        compare: "Check a port, an export or a commit, and time both sides.",
        bisect: "Find the commit that changed a model's results or speed.",
    },
    "Make a run repeat": {
        run: "Record your training script, and find why two runs differ.",
        reproduce: "Rerun a stored run from its recorded source.",
        diff: "Tell how two stored runs differ, and what changed.",
    },
    "Measure": {
        flops: "Count a model's FLOPs, MACs and parameters.",
        profile_ops: "Check and time single operators on two backends.",
        speed: "Time training steps and image loading, as one table.",
        pointcloud: "Measure a point-cloud model's latency and FLOPs.",
    },
    "Recognise text": {
        ocr: "Print the text in images of lines or pages.",
        train_crnn: "Train a text recogniser, and register it in MLflow.",
        eval_crnn: "Score a text recogniser on labelled lines.",
        export_crnn: "Export a text recogniser to ONNX, and check the file.",
    },
    "Look at runs": {
        runs: "List the stored runs, with what each found.",
        ui: "Open the stored runs in MLflow's UI, on 127.0.0.1.",
        upload: "Store the results that an unreachable store left on disk.",
    },
    "Set up": {
        doctor: "Say what is installed, what is missing, and how to mend it.",
        image: "Build the CUDA image, or run a recipe in it.",
        conformance: "Test a plug-in's runtime on models with known answers.",
    },
}


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"[{record.relativeCreated / 1000:4.0f} s] {record.getMessage()}", err=True)


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, section in _SECTIONS.items():
            rows = [(f"{command.name:{width}}", text) for command, text in section.items()]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        """Give each way of ending its message and its exit code."""
        pid = launcher_pid()
        try:
            # `mlflow run` has made a run already, so do not stop before we can mark it KILLED.
            with interruptible(deferred=pid is not None):
                if pid:
                    stop_with_parent(pid)  # SIGTERM to `mlflow run` would leave us running
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Interrupted as interrupt:
            message, code = f"Stopped by {interrupt}.", interrupt.exit_code
        except SamerunError as error:
            message, code = f"Error: {error}", error.exit_code
        except OSError as error:
            message, code = f"Error: {os_error_text(error)}", SamerunError.exit_code
        except Exception:  # Python's own exit code, 1, would read as a failed check
            message, code = traceback.format_exc(), SamerunError.exit_code
        click.echo(message, err=True)
        ctx.exit(code)


@click.group(
    "samerun",
    cls=_Commands,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="samerun")
def main() -> None:
    """Do two implementations of a model agree, which is faster, and does a run repeat?

    The evidence is kept in MLflow. `samerun COMMAND --help` explains each command.

    Exit codes: 0 it ran, 1 --check failed or a rerun diverged, 2 bad usage or input,
    3 it could not run.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("toolkit")
    log.handlers, log.propagate = [_Progress()], False
    log.setLevel(logging.INFO)
