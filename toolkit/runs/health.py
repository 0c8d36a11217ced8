"""Tries each thing that a run needs. It builds nothing, and only closes abandoned runs."""

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from .. import __version__
from ..backends import compiler, oneflow_env
from ..backends.config import default_threads
from ..backends.devices import cuda_obstacle
from ..backends.interpreters import find_python
from ..backends.pool import Pool
from ..backends.proxy import WorkerSpec
from ..backends.registry import BACKENDS, Backend, plugins
from ..core.errors import InputError, SamerunError, WorkerError
from ..core.files import can_write_in, nearest_existing, scratch
from ..tracking.store import Store

_TIMEOUT_S = 120


@dataclass(frozen=True)
class Diagnosis:
    """Something `absent` is optional or comes on first use. Something `broken` stops a run."""

    state: Literal["ok", "absent", "broken"]
    subject: str
    detail: str
    remedy: str = ""


def examine(folder: Path) -> Iterator[Diagnosis]:
    yield Diagnosis(
        "ok",
        "host",
        f"samerun {__version__}, MLflow {version('mlflow')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {default_threads()} cores",
    )
    with scratch() as logs:
        pool = Pool(logs)
        torch, oneflow = (WorkerSpec(n, BACKENDS[n], 1, _TIMEOUT_S) for n in ("torch", "oneflow"))
        found = {
            "torch": _start(
                pool, torch, "Install torch and torchvision again, as a matching pair."
            ),
            "oneflow": _oneflow(pool, oneflow),
        }
        yield from found.values()
        yield from (_extra(pool, backend) for backend in BACKENDS.values() if backend.extra)
        yield from (_plugin(pool, *both) for both in plugins())
        yield _cuda(pool, [spec for spec in (torch, oneflow) if found[spec.role].state == "ok"])
    yield (usable := _store(store := Store.locate(folder)))
    if usable.state == "ok":
        yield _runs(store)
    yield _compiler()
    yield _conda()


def _start(pool: Pool, spec: WorkerSpec, remedy: str) -> Diagnosis:
    try:
        with pool.running([spec]) as (worker,):
            zoo, info = worker.eager.describe_zoo(), worker.info
    except WorkerError as error:
        return Diagnosis("broken", spec.role, str(error).splitlines()[0], remedy)
    return Diagnosis("ok", spec.role, f"{info.version} with {zoo}, Python {info.python}")


def _oneflow(pool: Pool, spec: WorkerSpec) -> Diagnosis:
    try:
        environment = oneflow_env.environment()
    except SamerunError as error:
        return Diagnosis("absent", "oneflow", str(error))
    place = environment.folder
    if environment.built_python():
        return _start(pool, spec, f"Delete {place}, then run `samerun doctor --build`.")
    parent = nearest_existing(place.parent)
    if not can_write_in(parent) or shutil.disk_usage(parent).free < oneflow_env.SIZE_GB * 1e9:
        detail = (
            f"not built, and {parent} is not a writable folder with {oneflow_env.SIZE_GB} GB free"
        )
        return Diagnosis("broken", "oneflow", detail, "Set SAMERUN_CACHE_DIR to one that is.")
    remedy = "The first run builds it, or `samerun doctor --build` does."
    if not find_python(oneflow_env.PYTHON_VERSION):
        remedy += f" uv will try to download its Python. If it cannot: {environment.python_remedy}"
    return Diagnosis(
        "absent", "oneflow", f"not built yet ({oneflow_env.SIZE_GB} GB in {place})", remedy
    )


def _extra(pool: Pool, backend: Backend) -> Diagnosis:
    if backend.missing:
        detail, _, remedy = backend.missing.partition(". ")
        return Diagnosis("absent", backend.name, detail, remedy)
    others = (f"{name} {version(name)}" for name in backend.modules if name != backend.framework)
    remedy = f"Install it again, with `pip install --force-reinstall {backend.framework}`."
    return _try(pool, backend, f"with {' and '.join(others)}", remedy)


def _plugin(pool: Pool, package: str, backend: Backend) -> Diagnosis:
    remedy = f"Mend it, or run `pip uninstall {package}`. No other side needs it."
    if BACKENDS.get(backend.name) != backend:
        detail = f"the plug-in of {package} is not used, because its name is taken"
        return Diagnosis("broken", backend.name, detail, remedy)
    return _try(pool, backend, f"by the plug-in {package}", remedy)


def _try(pool: Pool, backend: Backend, detail: str, remedy: str) -> Diagnosis:
    try:
        with pool.running([WorkerSpec(backend.name, backend, 1, _TIMEOUT_S)]) as (worker,):
            return Diagnosis("ok", backend.name, f"{worker.info.version} {detail}")
    except (InputError, WorkerError) as error:
        return Diagnosis("broken", backend.name, str(error).splitlines()[0], remedy)


def _cuda(pool: Pool, specs: list[WorkerSpec]) -> Diagnosis:
    if obstacle := cuda_obstacle(pool, specs) if specs else "no backend works":
        return Diagnosis("absent", "cuda", obstacle, "--device auto uses the CPU.")
    return Diagnosis("ok", "cuda", f"works in {' and '.join(spec.role for spec in specs)}")


def _store(store: Store) -> Diagnosis:
    try:
        if store.file and not can_write_in(store.file.parent):
            detail = f"{store.file.parent} cannot be written"
            return Diagnosis(
                "broken", "store", detail, "Change folder, or set MLFLOW_TRACKING_URI."
            )
        with store.reporting_failure():
            if store.is_new:
                return Diagnosis("absent", "store", str(store), "The first run creates it.")
            store.connect().search_experiments(max_results=1)
    except SamerunError as error:
        return Diagnosis("broken", "store", str(error))
    return Diagnosis("ok", "store", str(store))


def _runs(store: Store) -> Diagnosis:
    from ..tracking.abandoned import close_abandoned

    try:
        found = close_abandoned(store)
    except SamerunError as error:
        return Diagnosis("broken", "runs", str(error))
    parts = {
        f"closed as KILLED, because their process is gone: {', '.join(found.closed)}": found.closed,
        f"{len(found.alive)} at work": found.alive,
        f"{len(found.elsewhere)} RUNNING whose process cannot be seen from here": found.elsewhere,
    }
    detail = "; ".join(text for text, runs in parts.items() if runs) or "none is RUNNING"
    kept = ", ".join(map(str, dict.fromkeys(found.kept)))
    return Diagnosis("ok", "runs", detail, kept and f"What the store never got is in {kept}.")


def _compiler() -> Diagnosis:
    if command := compiler.find_compiler():
        return Diagnosis("ok", "compiler", " ".join(command))
    return Diagnosis(
        "absent",
        "compiler",
        "only --binarize, torch-compile and aot-inductor need it",
        compiler.REMEDY,
    )


def _conda() -> Diagnosis:
    home = os.environ.get("MLFLOW_CONDA_HOME")
    if found := shutil.which(f"{home}/bin/conda" if home else os.environ.get("CONDA_EXE", "conda")):
        return Diagnosis("ok", "conda", found)
    remedy = "Install it, or add `--env-manager local` as `make compare` does."
    return Diagnosis("absent", "conda", "only a bare `mlflow run` needs it", remedy)
