"""Builds samerun's image, and runs commands in it as the caller, through the docker SDK."""

import importlib.metadata
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ...backends.devices import has_nvidia_driver
from ...core.errors import InputError, SamerunError
from ...core.files import scratch
from ...core.interrupts import shielded
from ...provenance import git, machine
from ...provenance.sources import own_folder
from ...tracking.access import access_to
from ...tracking.store import Store

log = logging.getLogger(__name__)

PROJECT = "/opt/samerun"  # in the image
_PATIENCE_S = 120  # for a stopped run to store what it has
_GPU_TROUBLE = re.compile("gpu|nvidia|cuda", re.IGNORECASE)
# A mount here would hide the image's own files.
_TAKEN = ("/", "/bin", "/etc", "/lib", "/opt", "/usr", "/usr/local")


@dataclass(frozen=True)
class Container:
    """Each path is mounted at its own place, so that it means the same inside and outside."""

    image: str
    command: list[str]
    folder: Path
    variables: dict[str, str]
    writable: list[Path]
    readable: list[Path]
    gpus: bool = True


def home_of(path: Path) -> Path:
    """Return what to mount for a user's file. Code may import from anywhere in its repository."""
    return git.top_folder(path.parent) or path.parent if path.suffix == ".py" else path


def build(tag: str, base: str | None, network: str | None) -> str:
    """Build the image with its log on standard error, and return its id."""
    with _engine() as client, build_context() as context:
        arguments = {"BASE": base} if base else {}
        events = client.api.build(
            str(context), tag, buildargs=arguments, network_mode=network, forcerm=True, decode=True
        )
        for event in events:
            if "error" in event:
                raise SamerunError(f"The image was not built: {event['error'].strip()}")
            print(event.get("stream", ""), end="", file=sys.stderr, flush=True)
        return str(client.images.get(tag).id)


@contextmanager
def build_context() -> Iterator[Path]:
    """Yield the clone, or else a folder like one, made of an installed copy's files."""
    if (own_folder() / "MLproject").exists():
        yield own_folder()
        return
    with scratch() as folder:
        for file in importlib.metadata.files("samerun") or ():
            name = str(file).rpartition("share/samerun/")[2]
            if not (name.startswith("..") or name.endswith(".pyc")):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(file.locate()), folder / name)
        yield folder


def find_image(name: str) -> str:
    """Return the id of an image that the engine has. Nothing is pulled."""
    import docker.errors

    with _engine() as client:
        try:
            return str(client.images.get(name).id)
        except docker.errors.ImageNotFound:
            raise SamerunError(
                f"The Docker engine has no image {name}. Make it with `samerun image build`, or "
                "bring it with `docker load` or `docker pull`."
            ) from None


def run(job: Container, store: Store, artifact_uris: Sequence[str], to_stderr: bool = False) -> int:
    """Run a command to its end, with the store within reach, and return its exit code."""
    from docker.types import DeviceRequest

    image = find_image(job.image)
    access = access_to(store, artifact_uris)
    for folder in access.folders:  # else the engine would make them, as root
        folder.mkdir(parents=True, exist_ok=True)
    writable, readable = [job.folder, *job.writable, *access.folders], job.readable + access.files
    readable += filter(None, map(git.shared_folder, [job.folder, *job.readable]))
    # What is preloaded is a file of this machine.
    numerical = [name for name in machine.VARIABLES if name in os.environ and name != "LD_PRELOAD"]
    variables = {
        **{name: os.environ[name] for name in numerical},
        **access.variables,
        "USER": machine.user_name() or "samerun",
        machine.IMAGE_VARIABLE: image,
        **job.variables,
    }
    gpus = job.gpus and has_nvidia_driver()
    with _engine() as client:
        container = client.containers.create(
            image,
            job.command,
            working_dir=str(job.folder),
            environment=variables,
            mounts=_mounts(writable, readable),
            user=f"{os.getuid()}:{os.getgid()}",
            group_add=[str(group) for group in os.getgroups()],
            init=True,
            # Data loaders pass their batches through it, and Docker gives 64 MB. It is a limit.
            shm_size=psutil.virtual_memory().total // 2,
            device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if gpus else [],
            # Both keep the host's name.
            **(
                {"network_mode": "host"}
                if access.needs_network
                else {"network_mode": "none", "hostname": machine.host_name()}
            ),
        )
        try:
            output = container.attach(stream=True, logs=True, demux=True)
            container.start()
            for out, err in output:
                for stream, data in (
                    (sys.stderr if to_stderr else sys.stdout, out),
                    (sys.stderr, err),
                ):
                    stream.buffer.write(data or b"")
                    stream.buffer.flush()
            return int(container.wait()["StatusCode"])
        finally:
            with shielded(), suppress(OSError):  # the SDK's errors are OSErrors
                container.stop(timeout=_PATIENCE_S)
                container.remove(force=True)


def _mounts(writable: Sequence[Path], readable: Sequence[Path]) -> list[Any]:
    from docker.types import Mount

    read_only: dict[Path, bool] = {}
    for paths, flag in ((writable, False), (readable, True)):
        for path in sorted(Path(os.path.normpath(path)) for path in paths):
            if str(path) in _TAKEN:
                raise InputError(
                    f"{path} cannot be mounted over the image's own. Use a folder in it."
                )
            if not any(map(path.is_relative_to, read_only)):
                read_only[path] = flag
    return [Mount(str(path), str(path), "bind", flag) for path, flag in read_only.items()]


@contextmanager
def _engine() -> Iterator[Any]:
    import docker

    try:
        client = docker.from_env(timeout=600)
    except docker.errors.DockerException as error:
        raise SamerunError(
            f"No Docker engine answers at {os.environ.get('DOCKER_HOST') or 'its usual socket'}. "
            "Start Docker, check that your user may use it, or set DOCKER_HOST. Every recipe also "
            "runs without it."
        ) from error
    try:
        yield client
    except docker.errors.APIError as error:
        reason = str(error.explanation or error)
        remedy = (
            " The image needs NVIDIA's container toolkit, and driver 580 or newer for its CUDA 13. "
            "--no-gpus does without."
            if _GPU_TROUBLE.search(reason)
            else ""
        )
        raise SamerunError(f"The Docker engine refused: {reason}.{remedy}") from error
    finally:
        client.close()
