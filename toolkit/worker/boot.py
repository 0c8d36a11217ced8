"""A worker's entry point: `python boot.py SOCKET_FD PARENT_PID [template]`."""

import ctypes
import faulthandler
import importlib
import importlib.util
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

PACKAGE = "samerun_toolkit"  # the name `toolkit` is left to the user's model
PR_SET_PDEATHSIG = 1


def die_with_parent(parent_pid: int) -> None:
    """End this process when the host does, even if the host gets SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":
        # The kernel does it, so it works while native code hangs with the GIL held.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


def import_package() -> None:
    """Import toolkit by its path, without exposing the host's site-packages around it."""
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, folder.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


def main() -> None:
    socket_fd, parent_pid = map(int, sys.argv[1:3])
    is_template = "template" in sys.argv
    del sys.argv[1:]  # a model file may parse arguments
    die_with_parent(parent_pid)
    if is_template:
        parent_pid = os.getpid()
        socket_fd = importlib.import_module(f"{PACKAGE}.worker.template").serve_forks(socket_fd)
        die_with_parent(parent_pid)
        importlib.import_module(f"{PACKAGE}.worker.watching").watch_files()
    with suppress(OSError):  # when memory runs out, the kernel should pick us and spare the host
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the host asks where a hung worker stands
    importlib.import_module(f"{PACKAGE}.worker.server").serve(socket_fd)


# In a data loader's process too, which imports this file if it is spawned.
import_package()
importlib.import_module(f"{PACKAGE}.worker.watching").watch_files()
if __name__ == "__main__":
    main()
