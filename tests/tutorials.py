"""Follows a tutorial as its reader does, block by block.

An `sh` block is run, and each command must exit with 0 unless its comment says `exits with N`.
A `text` block is part of what the last one printed. A `diff` block is an edit to the file that its
first line names. A `python` block is quoted from such a file.
"""

import os
import re
import signal
from contextlib import ExitStack

from manual import OWN_HEADING
from support import ROOT, finish, free_port, read_until, start

# These lines depend on the machine, or rank figures that lie close together.
_VARYING = re.compile(r"Set-up|Speed +(faster|equivalent|inconclusive)|Confused|Sensitive")
# A measured figure or an id, but neither a line number nor a step's.
_FIGURE = re.compile(r"\b[0-9a-f]{10,}\b|(?<!\.py:)(?<!step )(?<![\w.])\d[\d,.]*(e[+-]\d+)?")
_SERVED_PORT = "5001"
_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "test"), ("EMAIL", "test@example.org"))
}


def steps(page):
    """Return the language and the text of each block about the page's example."""
    text = (ROOT / page).read_text().partition(OWN_HEADING)[0]
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)


def example_of(page):
    return ROOT / re.search(r"cp -r samerun/(examples/\S+)", (ROOT / page).read_text())[1]


def named_file(block):
    """Split a block into the file that its first line names, and the rest."""
    first, _, rest = block.partition("\n")
    return first.removeprefix("# "), rest


def edit(folder, block):
    name, lines = named_file(block)
    text = (folder / name).read_text()
    for hunk in lines.split("\n\n"):
        old, new = (
            "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[0] != other)
            for other in "+-"
        )
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (folder / name).write_text(text)


def unprinted(shown, printed):
    """Return the lines that a page shows and the output lacks, whatever their figures."""

    def shape(line):
        return " ".join(_FIGURE.sub("N", line).split())

    found = set(map(shape, printed.splitlines()))
    lines = (line for line in shown.splitlines() if line and not _VARYING.match(line))
    return [line for line in lines if shape(line) not in found]


class Reader:
    """Works in `folder`, beside a clone, with the programs of an `Installed`."""

    def __init__(self, user, folder):
        (folder / "samerun").symlink_to(user.source)
        self.folder, self.port = folder, str(free_port())
        self.variables = {"PATH": user.variables["PATH"], **_IDENTITY}
        self.printed = {}  # by command, from its last run

    def follow(self, page):
        last, missing = "", []
        with ExitStack() as servers:
            for language, block in steps(page):
                if language == "sh":
                    lines = block.replace("\\\n", "").splitlines()
                    last = "".join(self._run(line, servers) for line in lines)
                elif language == "text":
                    missing += unprinted(block, last)
                elif language == "diff":
                    edit(self.folder, block)
        assert not missing, missing

    def _run(self, line, servers):
        if line.startswith("cd "):
            self.folder /= line.split()[1]
            return ""
        command = line.replace(_SERVED_PORT, self.port)
        process = start(self.folder, "/bin/sh", "-c", command, **self.variables)
        if "mlflow models serve" in line:
            servers.callback(finish, process)
            servers.callback(os.killpg, process.pid, signal.SIGTERM)
            return read_until(process.stderr, "Uvicorn running")
        done = finish(process)
        print(f"$ {line}\n{done.stderr}{done.stdout}")  # `pytest -s` shows what to put on the page
        expected = re.search(r"# exits with (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), line
        self.printed[line] = done.stdout
        return done.stderr + done.stdout
