"""Runs a command in the tests' own process, with its PyTorch sides there too.

That spares the ten seconds in which a command imports MLflow and PyTorch. OneFlow, other
interpreters and ranks still get processes. So does whatever a test starts with `support.start`.
"""

import logging
import os
import shlex
import subprocess
import sys
from contextlib import chdir
from functools import partialmethod
from unittest import mock

import torch
from click.testing import CliRunner
from mlflow.projects._project_spec import load_project
from support import ROOT

from recipes import cli
from toolkit.backends.pool import Pool
from toolkit.runs.context import PID_VARIABLE
from toolkit.runs.rerun import reproduction
from toolkit.tracking.models import Servable

_POOL = partialmethod(Pool.__init__, in_process=True)


def samerun(folder, *arguments, spawn=(), **variables):
    """`spawn` may hold "rerun" and "trial": the fresh process of `reproduce`, and of a model."""
    rerun = reproduction._run_process if "rerun" in spawn else _rerun
    trial = Servable._try_out if "trial" in spawn else lambda *_: None
    with (
        chdir(folder),
        torch.enable_grad(),
        mock.patch.dict(os.environ, variables),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.multiple(logging.getLogger("toolkit"), handlers=[], propagate=True),
        mock.patch.object(Pool, "__init__", _POOL),
        mock.patch.object(reproduction, "_run_process", rerun),
        mock.patch.object(Servable, "_try_out", trial),
    ):
        done = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def _rerun(command, folder, variables):
    done = samerun(folder, *command[command.index(reproduction._START) + 2 :], **variables)
    print(done.stderr, file=sys.stderr)
    return done.returncode


def entry_point(folder, name, parameters, **more):
    """Run the command that MLflow makes of an entry point of MLproject."""
    given = {key: str(value) for key, value in parameters.items()}
    line = load_project(ROOT).get_entry_point(name).compute_command(given, None)
    words = shlex.split(line.partition("python -m recipes ")[2])
    with mock.patch.object(cli, "stop_with_parent"):
        return samerun(folder, *words, **{PID_VARIABLE: str(os.getpid())}, **more)
