"""The builder, with real uv and small pins. Every other test file uses the real environment."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import spec

from toolkit.backends import oneflow_env
from toolkit.backends.pool import Pool
from toolkit.backends.registry import BACKENDS
from toolkit.core.errors import SamerunError
from toolkit.runs import health


@pytest.fixture
def pins(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE_DIR", str(tmp_path / "my cache"))
    monkeypatch.setattr(oneflow_env, "PINS", tmp_path / "my pins.txt")
    oneflow_env.PINS.write_text("six==1.17.0\n")
    return oneflow_env.PINS


def test_builders_started_together_build_once(pins, caplog):
    caplog.set_level("INFO", "toolkit")
    with ThreadPoolExecutor(3) as pool:
        (python,) = set(pool.map(lambda _: BACKENDS["oneflow"].python(), range(3)))
    probe = "import six, sys; print(six.__version__, *sys.version_info[:2])"
    assert subprocess.check_output([python, "-c", probe], text=True) == "1.17.0 3 10\n"
    assert caplog.text.count("Building the OneFlow environment") == 1


def test_a_failed_build_leaves_nothing_behind(pins):
    pins.write_text("six==0.0.0.1\n")
    with pytest.raises(SamerunError, match=r"could not install.*UV_DEFAULT_INDEX"):
        BACKENDS["oneflow"].python()
    assert not [path for path in oneflow_env.environment().folder.parent.iterdir() if path.is_dir()]


def test_new_pins_get_a_new_folder_and_new_comments_do_not(pins):
    first = oneflow_env.environment().folder
    pins.write_text("# why\nsix==1.17.0\n")
    assert oneflow_env.environment().folder == first
    pins.write_text("six==1.16.0\n")
    assert oneflow_env.environment().folder != first


def test_a_cache_that_cannot_be_written_is_named(pins, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE_DIR", str(pins / "below a file"))
    with pytest.raises(SamerunError, match="Set SAMERUN_CACHE_DIR"):
        BACKENDS["oneflow"].python()


def test_on_arm_the_message_names_what_works(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(SamerunError, match=r"aarch64.*--candidate torch"):
        BACKENDS["oneflow"].python()


def test_doctor_tells_unbuilt_from_broken(pins, tmp_path):
    def finding():
        return health._oneflow(Pool(tmp_path), spec("oneflow"))

    unbuilt = finding()
    assert (unbuilt.state, "doctor --build" in unbuilt.remedy) == ("absent", True)
    BACKENDS["oneflow"].python()  # an environment with no OneFlow in it
    broken = finding()
    assert (broken.state, f"Delete {oneflow_env.environment().folder}" in broken.remedy) == (
        "broken",
        True,
    )
