"""Runs Python under the recorder, and makes of it what the harness would store."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from support import ROOT

from toolkit.core.files import scratch
from toolkit.core.job import Repeats
from toolkit.core.result_file import plain
from toolkit.provenance.capture import Capture
from toolkit.provenance.usage import Usage
from toolkit.tracking.stored import StoredRun

START = (
    f"import sys; sys.path.append({str(ROOT)!r}); import toolkit.core.usage as usage; "
    "sys.path.pop(); usage.record_usage(sys.argv.pop())\n"
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(folder, usage, code):
    command = [sys.executable, "-S", "-c", START + code, usage.folder]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.stderr
    return done


def stored(capture, status="FINISHED", **result):
    provenance, snapshot = capture.finish({}, Repeats(), {})
    result = {"status": status, **result}
    return StoredRun(os.urandom(16).hex(), "", "", result, plain(provenance), snapshot.files)


def run(folder, code, named=(), status="FINISHED", mirror=None):
    """Its result is what the code prints."""
    with scratch() as notes, closing(Usage(notes)) as usage:
        usage.mirror = mirror
        capture = Capture({name: folder / name for name in named}, folder, usage, {})
        return stored(capture, status, printed=python(folder, usage, code).stdout)


def source_of(run):
    """Return the user's stored files, by their paths from the run's folder."""
    folders = run.provenance["source"]["folders"]
    keys = (key.partition("/") for key in run.source if not key.startswith("samerun/"))
    return {
        os.path.relpath(Path(folders[label], name), run.provenance["folder"]): run.source[
            f"{label}/{name}"
        ].decode()
        for label, _, name in keys
    }


def opened_by(run):
    folder = run.provenance["folder"]
    return {os.path.relpath(path, folder): sha for path, sha in run.provenance["opened"].items()}


def unrecorded_of(run):
    groups = run.provenance["unrecorded"]
    return {Path(name).name: group["reason"] for group in groups for name in group["files"]}
