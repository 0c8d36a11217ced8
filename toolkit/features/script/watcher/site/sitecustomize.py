"""Starts samerun's watcher in each Python of a command, after the `sitecustomize` that it hides.

Any Python may read this file, so it has only syntax that all of them know.
"""

import os
import sys


def _watch(package):  # type: ignore[no-untyped-def]
    import importlib.util

    # By its path and under another name: `toolkit` may be the user's.
    spec = importlib.util.spec_from_file_location("samerun_watching", package + "/__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(spec.name + ".features.script.watcher.start").start()


def _main():  # type: ignore[no-untyped-def]
    here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        if sys.version_info >= (3, 9) and "SAMERUN_WATCH" in os.environ:
            try:  # noqa: SIM105
                _watch(here.rsplit("/", 4)[0])  # type: ignore[no-untyped-call]
            except Exception:  # the host sees that nothing was watched, and says so
                pass


_main()  # type: ignore[no-untyped-call]
