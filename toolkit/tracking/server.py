"""Serves a store's UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ..core.errors import InputError, SamerunError
from ..core.interrupts import shielded
from .store import Store

HOST = "127.0.0.1"


def serve(store: Store, port: int, on_ready: Callable[[], None]) -> None:
    """Run `mlflow server` until this process is interrupted."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot serve on port {port}: {reason}. Give another --port.") from error
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    environment = {
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # not an argument: it may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # saves nine processes and 2 GB
    }
    server = subprocess.Popen(command, env=environment, stdout=sys.stderr, start_new_session=True)
    try:
        while server.poll() is None and not _listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            on_ready()
        raise SamerunError(f"The MLflow server ended with status {server.wait()} (see above).")
    finally:
        with shielded(), suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                server.wait(timeout=5)
            os.killpg(server.pid, signal.SIGKILL)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
