"""samerun as a stranger has it: from a wheel, in a new environment, far from the clone."""

import os
import shutil
import subprocess
import sys

from in_process import samerun
from manual import NOT_RUN, commands, made_small, write_files
from support import BIN, ROOT, Stored, finish, git, patched_python, start, with_store

GIT_URL = "git://127.0.0.1/samerun.git"


class Installed:
    """The environment borrows our packages, unless SAMERUN_TEST_PYTHON names one to build it on."""

    def __init__(self, base):
        self.source, self.env = base / "samerun.git", base / "env"
        self.folder = base / "my 项目"
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.source / name)
        git(self.source, "init", "add .", "commit -m all")
        pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
        subprocess.run([*pip, "-w", base, f"git+{self.source.as_uri()}"], check=True)
        (wheel,) = base.glob("*.whl")
        if python := os.environ.get("SAMERUN_TEST_PYTHON"):
            subprocess.run([python, "-m", "venv", self.env], check=True)
            subprocess.run([self.env / "bin" / "pip", "install", "-q", wheel], check=True)
        else:
            python = patched_python(self.env, "") / "bin" / "python"
            install = ["pip", "install", "-q", "--no-deps", "--no-cache", "--python", python, wheel]
            subprocess.run([BIN / "uv", *install], check=True)
        self.variables = {
            "PATH": os.pathsep.join(map(str, (self.env / "bin", BIN, os.environ["PATH"]))),
            "MLFLOW_TRACKING_URI": f"sqlite:///{self.folder}/mlflow.db",
            # MLflow takes a file: URL for a folder, and fetches nothing. So git gets an alias.
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{self.source.as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": GIT_URL,
        }
        self.folder.mkdir()
        write_files(with_store(self.folder))

    def start(self, program, *arguments):
        found = shutil.which(program, path=self.variables["PATH"])
        return start(self.folder, found, *arguments, **self.variables)

    def run(self, *words):
        return finish(self.start(*words))

    def last_run(self, recipe):
        runs = Stored(self.folder).parents()
        return [run for run in runs if run.data.tags["samerun.recipe"] == recipe][-1]

    def follow(self, page, quickly=(), after=""):
        """Run the page's commands in order, and return each with how it ended.

        The subcommands in `quickly` run in this process, and so not from the wheel.
        """
        ended = {}
        for command in (c for c in commands(page, after) if not NOT_RUN.match(c)):
            words = made_small(command)
            for at, word in enumerate(words):
                if word.endswith("RUN_ID"):
                    words[at] = self.last_run(
                        "speed" if "speed" in words else "compare"
                    ).info.run_id
                elif word in ("GIT_URL", "."):
                    words[at] = GIT_URL if word == "GIT_URL" else self.source
            is_quick = words[0] == "samerun" and words[1] in quickly
            ended[command] = samerun(self.folder, *words[1:]) if is_quick else self.run(*words)
        return ended


def faults_of(ended):
    """With --check, the exit code 1 is an answer."""
    return {
        command: done.stderr[-2000:]
        for command, done in ended.items()
        if done.returncode and "--check failed" not in done.stderr
    }
