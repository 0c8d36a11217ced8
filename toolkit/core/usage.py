"""Notes the user's files that a process imports and opens, by an audit hook.

This is loaded in a user's own interpreter, so it needs only Python 3.9 and imports little.
All the processes of a run share one folder:

    began     empty, and dated by the first process
    log       records `KIND STAMP PATH`, each ended by a zero byte, in the order of events
    STAMP     the copy of a file of code or settings, as it was at that moment
    overflow  a byte set, by the hash of its path, for each file that was read past the limits
"""

# pathlib is slow to import.
# ruff: noqa: PTH100, PTH109, PTH116, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import os
import stat
import sys
from _thread import get_ident
from binascii import crc32

BEGAN, LOG, OVERFLOW = "began", "log", "overflow"
CODE = (".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".sh")
SETTINGS = (".cfg", ".conf", ".gin", ".ini", ".json", ".jsonnet", ".toml", ".yaml", ".yml")
MAX_CODE_BYTES = 1024 * 1024
MAX_SETTINGS_BYTES = 64 * 1024  # a larger table or text is data
# Records of each kind in one folder, which cost a process 15 MB at most. Code and settings past
# their limit count as data.
MAX_RECORDS = {"code": 2000, "settings": 500, "module": 2000, "data": 20_000, "made": 20_000}
OVERFLOW_SLOTS = 1 << 22  # enough to count some 20 million files within a percent

_EVENTS = {"open", "import", "os.mkdir", "os.rename", "sqlite3.connect", "ctypes.dlopen"}
_HOME = os.path.expanduser("~").rstrip("/")
_OWN = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def _within(top: str | None, names: str) -> list[str]:
    return [] if top is None else [f"{top.rstrip('/')}/{name}/" for name in names.split()]


_PREFIXED = "bin etc include lib lib32 lib64 libexec sbin share ssl"
_INSTALLED = (
    *_within("/", "bin boot dev etc lib lib32 lib64 nix/store proc sbin snap sys System"),
    *_within("/", "private/etc run/secrets run/user var/cache var/log var/run"),
    *_within("/opt", "homebrew intel rocm"),
    *(name for top in ("/usr", "/usr/local", sys.base_prefix) for name in _within(top, _PREFIXED)),
    *_within(sys.prefix, "bin share pyvenv.cfg"),  # a virtual environment may be the project too
    *_within(_OWN, "recipes samerun toolkit"),
    "/usr/local/cuda",
    os.path.dirname(os.__file__) + "/",
)
_PACKAGES = frozenset(("site-packages", "dist-packages", "__pycache__", ".git"))
# Where tools keep their caches, settings and logins. On a cluster, a variable such as HF_HOME may
# name a folder that also holds the user's data.
_TOOLS = (
    *_within(_HOME, ".aws .azure .cache .conda .config .cupy .databrickscfg .docker .fonts"),
    *_within(_HOME, ".gitconfig .huggingface .ipython .kaggle .keras .kube .matplotlib .mlflow"),
    *_within(_HOME, ".local/bin .local/lib .local/share .netrc .nv .ssh .triton Library"),
    *_within(os.environ.get("XDG_CACHE_HOME"), "fontconfig huggingface matplotlib samerun torch"),
    *_within(os.environ.get("HF_HOME"), "hub modules stored_tokens token xet"),
    *(
        os.environ[name].rstrip("/") + "/"
        for name in ("SAMERUN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        if os.environ.get(name, "").strip("/")
    ),
)


def is_users(path: str) -> bool:
    """Say whether an absolute path is the user's own, and not installed or cached."""
    parts = path.split("/")
    # People copy data sets into shared memory. What lies at its top is a library's.
    is_in_memory = path.startswith("/dev/shm/") and len(parts) > 4
    if not _PACKAGES.isdisjoint(parts) or (
        (path + "/").startswith(_INSTALLED) and not is_in_memory
    ):
        return False
    if "/lib/python3." in path or ".egg-info/" in path or ".dist-info/" in path:
        return False
    if "/torchinductor_" in path:
        return False
    if not (path + "/").startswith(_TOOLS):
        return True
    try:  # a project may be checked out in a cache
        here = os.getcwd() + "/"
    except OSError:
        return False
    return here.startswith(_TOOLS) and path.startswith(here)


def stamp_of(status: os.stat_result) -> str:
    """Return what changes whenever a file does."""
    return f"{status.st_size}_{status.st_mtime_ns}_{status.st_ctime_ns}_{status.st_ino}"


def parse_log(content: bytes) -> tuple[list[list[str]], int]:
    """Return the kind, stamp and path of each whole record, and how many bytes those take."""
    end = content.rfind(b"\0") + 1
    records = (record.split(" ", 2) for record in os.fsdecode(content[:end]).split("\0"))
    return [record for record in records if len(record) == 3 and record[0] in MAX_RECORDS], end


def record_usage(folder: str) -> None:
    """Note in `folder` what this process and its forks have imported, and use from now on."""
    try:
        recorder = _start(folder)
        for name, module in list(sys.modules.items()):
            # Not getattr, which makes a lazy module load.
            file = module.__dict__.get("__file__") if type(module) is type(sys) else None
            if isinstance(file, str):
                recorder.read(_absolute(file), None if name.startswith("__") else name)
    except Exception:
        pass


class recording:
    """A context in which this process is recorded. What it imported before is not."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        self._recorder = _start(self._folder)

    def __exit__(self, *_: object) -> None:
        _recorders.remove(self._recorder)


class unrecorded:
    """A context in which this thread opens files for samerun, and not for the user."""

    def __enter__(self) -> None:
        _paused.add(get_ident())

    def __exit__(self, *_: object) -> None:
        _paused.discard(get_ident())


class _Recorder:
    """It holds no lock and no open file, so neither a fork nor `closerange` can harm it."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.join(os.path.abspath(folder), "")
        self._settled: set[str] = set()  # paths with which this process has no more to do
        self._logged: dict[str, set[tuple[str, str]]] = {kind: set() for kind in MAX_RECORDS}
        self._offset = 0
        self._write(BEGAN, b"")

    def read(self, path: str, module: str | None = None) -> None:
        if path in self._settled and not module:
            return
        if not is_users(path) or path.startswith(self._folder):
            return
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return
        if len(self._logged["data"]) < MAX_RECORDS["data"] or path.endswith(CODE):
            self._catch_up()
        if ("-", path) in self._logged["made"]:
            return
        if module:
            self._log("module", *_top_module(module, path))
        if path in self._settled:
            return
        self._settled.add(path)  # before the copy, whose own `open` comes back here
        stamp = stamp_of(status)
        if not (self._keep(path, stamp, status.st_size) or self._log("data", stamp, path)):
            self._settled.discard(path)
            self._write(OVERFLOW, b"\1", crc32(os.fsencode(path)) % OVERFLOW_SLOTS)

    def made(self, path: str) -> None:
        made = self._logged["made"]
        if len(made) < MAX_RECORDS["made"] and ("-", path) not in made and self._is_watched(path):
            self._catch_up()
            self._log("made", "-", path)

    def renamed(self, old: str, new: str) -> None:
        if self._is_watched(new):
            self._catch_up()
            if ("-", old) in self._logged["made"]:
                self.made(new)

    def _is_watched(self, path: str) -> bool:
        return is_users(path) and not path.startswith(self._folder)

    def _keep(self, path: str, stamp: str, size: int) -> bool:
        if path.endswith(CODE) and size <= MAX_CODE_BYTES:
            kind = "code"
        elif path.endswith(SETTINGS) and size <= MAX_SETTINGS_BYTES:
            kind = "settings"
        else:
            return False
        if (stamp, path) in self._logged[kind]:
            return True
        if len(self._logged[kind]) >= MAX_RECORDS[kind]:
            return False
        try:
            with open(path, "rb") as file:
                self._write(stamp, file.read(MAX_CODE_BYTES), 0)
        except OSError:
            return False
        return self._log(kind, stamp, path)

    def _log(self, kind: str, stamp: str, path: str) -> bool:
        """Return whether the record is in the log."""
        logged = self._logged[kind]
        if (stamp, path) not in logged:
            if len(logged) >= MAX_RECORDS[kind]:
                return False
            logged.add((stamp, path))
            self._write(LOG, os.fsencode(f"{kind} {stamp} {path}\0"))
        return True

    def _write(self, name: str, content: bytes, offset: int | None = None) -> None:
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if offset is None else 0)
        file = os.open(self._folder + name, flags, 0o600)
        try:
            if offset:
                os.lseek(file, offset, os.SEEK_SET)
            if content and os.write(file, content) < len(content):
                raise OSError("The disk is full.")
        finally:
            os.close(file)

    def _catch_up(self) -> None:
        """Learn what the other processes have logged, so that each epoch's workers add nothing."""
        file, start = os.open(self._folder + LOG, os.O_RDONLY | os.O_CREAT, 0o600), self._offset
        try:
            records, length = parse_log(os.pread(file, os.fstat(file).st_size - start, start))
        finally:
            os.close(file)
        for kind, stamp, path in records:
            self._logged[kind].add((stamp, path))
        self._offset = start + length


_recorders: list[_Recorder] = []
_paused: set[int] = set()
_is_hooked = False


def _start(folder: str) -> _Recorder:
    global _is_hooked
    recorder = _Recorder(folder)
    _recorders.append(recorder)
    if not _is_hooked:  # a hook cannot be removed, so one serves all
        _is_hooked = True
        sys.addaudithook(_hook)
    return recorder


def _hook(event: str, arguments: tuple[object, ...]) -> None:
    if event in _EVENTS and get_ident() not in _paused:
        for recorder in _recorders:
            try:  # noqa: SIM105 - contextlib is slow to import
                _dispatch(recorder, event, arguments)
            except Exception:
                pass


def _dispatch(recorder: _Recorder, event: str, arguments: tuple[object, ...]) -> None:
    if event == "import":
        if arguments[1]:  # only an extension module comes with its file
            recorder.read(_absolute(arguments[1]), str(arguments[0]))
        return
    if isinstance(arguments[0], int):
        return
    path = _absolute(arguments[0])
    if event == "os.rename":
        recorder.renamed(path, _absolute(arguments[1]))
    elif event == "os.mkdir":
        if not os.path.exists(path):
            recorder.made(path)
    elif event != "open":
        recorder.read(path)
    elif path.endswith((".py", ".pyc")) and (loader := _loader_at_work()):
        recorder.read(_absolute(loader[1]), loader[0])
    else:
        mode, flags = str(arguments[1] or ""), arguments[2]
        assert isinstance(flags, int)
        if "w" in mode or flags & os.O_TRUNC or (flags & os.O_CREAT and not os.path.exists(path)):
            recorder.made(path)
        elif not flags & os.O_WRONLY:
            recorder.read(path)


def _loader_at_work() -> tuple[str, str] | None:
    """Return the module and its source, if it is an import that opens a file."""
    frame = sys._getframe(2).f_back  # the caller of the hook
    if frame is None or frame.f_code.co_name != "get_data":
        return None
    loader = getattr(frame.f_locals.get("self"), "__dict__", {})
    return (loader["name"], loader["path"]) if "name" in loader and "path" in loader else None


def _top_module(name: str, path: str) -> tuple[str, str]:
    """Return the outermost package that a module's path implies, and its folder or file."""
    if os.path.basename(path).partition(".")[0] == "__init__":
        path = os.path.dirname(path)
    while "." in name and os.path.basename(path).partition(".")[0] == name.rpartition(".")[2]:
        name, path = name.rpartition(".")[0], os.path.dirname(path)
    return name.replace(" ", "_"), path


def _absolute(name: object) -> str:
    path = os.fsdecode(name)  # type: ignore[arg-type]
    if not path.startswith("/"):
        path = f"{os.getcwd().rstrip('/')}/{path}"
    before, dots, after = path.rpartition("/../")
    # After a link, `..` leads elsewhere than the text says.
    return os.path.normpath(os.path.join(os.path.realpath(before + dots), after) if dots else path)
