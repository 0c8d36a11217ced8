"""Mistakes in flags and --config files, all told before a store or a worker exists."""

import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import TINY

from recipes.cli import main
from recipes.compare import compare
from recipes.options.types import Listed, Shape, whole
from toolkit.core.errors import InputError
from toolkit.core.yaml_file import MAX_CONFIG_BYTES, read_options
from toolkit.parity.zoo import TORCHVISION_ONLY, ZOO, resolve_model, split_models


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(*arguments):
    return compare.make_context("compare", list(arguments)).params


@pytest.mark.parametrize(
    "command", [[], ["compare"], ["flops"], ["reproduce"], ["image", "run"], ["doctor"], ["ui"]]
)
def test_help_imports_no_framework_and_no_mlflow(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "recipes", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "mlflow", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model resnet5O", "Did you mean resnet50"),
        ("--model mobilenet", "Did you mean mobilenet_v2"),
        ("--model net.py", "net.py:FUNC"),
        ("--candidate-model absent.py:build", "Cannot read the model file"),
        (f"--model {TINY}:a.b", "not of the form FILE.py:FUNC"),
        ("--candidate theano", "'torch', 'oneflow'"),
        ("--steps 0", "--steps"),
        ("--time-budget nan", "not a finite number"),
        ("--input-shape 3,0,8", "positive sizes"),
        ("--input-shape 3,100000,100000", "the limit is 268,435,456"),
        ("--threads many", "--threads"),
        ("--config absent.yaml", "Cannot read"),
        ("--model resnet18,resnet5O", "Did you mean resnet50"),
        ("--model resnet34", "no twin in OneFlow's zoo"),
        ("--candidate torch,tensorflow", "'tensorflow' is not one of"),
        ("--weights absent.pt", "Cannot read the weights file"),
        ("--inputs absent.npz", "Cannot read the input file"),
        ("--name-map absent.yaml", "Cannot read"),
        ("--candidate-python absent/python", "cannot run"),
        ("--reference-python /bin/false", "not a working Python"),
        (
            f"--candidate-python {sys.executable}",
            "has no oneflow. For its torch, add --candidate torch",
        ),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(tmp_path, arguments, message):
    done = CliRunner().invoke(main, ["compare", *arguments.split(" ", 1)])
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert done.stderr.count("Error") == 1
    assert not list(tmp_path.iterdir())


def test_zoo_names_ignore_case_and_bring_their_own_size():
    assert resolve_model("Inception_V3").input_shape == (3, 299, 299)
    names = [str(resolve_model(name)) for name in ("ResNet50", "Inception", "SwinTransformer")]
    assert names == ["resnet50", "inception_v3", "swin_t"]


def test_every_torchvision_classifier_is_known_to_a_pytorch_side():
    from torchvision import models

    assert sorted([*ZOO, *TORCHVISION_ONLY]) == sorted(models.list_models(module=models))
    assert str(resolve_model("ResNet34", framework="torch")) == "resnet34"


def test_lists_of_models(tmp_path):
    (tmp_path / "a,b.py").touch()
    assert len(split_models(" ALL", tmp_path.joinpath)) == 17
    assert split_models("alexnet, x.py:f,", tmp_path.joinpath) == ["alexnet", "x.py:f"]
    assert split_models("a,b.py:f", tmp_path.joinpath) == ["a,b.py:f"]


@given(st.lists(st.integers(1, 9999), min_size=1), st.sampled_from([",", ", ", "x", "X", "×", " "]))
def test_a_shape_survives_any_usual_spelling(sizes, separator):
    text = separator.join(map(str, sizes))
    assert Shape()(text) == Shape()(f"({text})") == tuple(sizes)


def test_a_list_keeps_its_order_and_drops_repeats():
    assert Listed(whole(1))("[8, 2;8 02,4]") == (8, 2, 4)


@pytest.mark.parametrize(
    "content",
    [
        b"batch_size: 4\ninput_shape: 3,8,8\nmargin: 0.001\n",
        b"\xef\xbb\xbfbatch-size: 4\r\n\r\nInput_Shape: [3, 8, 8]\r\nmargin: 1e-3",
        "---\n# größe\nBATCH_SIZE: '4'\ninput_shape:\n- 3\n- 8\n- 8\nmargin: .001\n".encode(
            "utf-16"
        ),
        b"batch_size:\xc2\xa04\ninput_shape: 3 8 8\nmargin: 0.001\n",
        b'{"batch_size": 4, "input_shape": "3x8x8", "margin": 1E-3}',
    ],
)
def test_config_files_as_people_save_them(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content)
    found = parse("--config", "a.yaml")
    assert (found["batch_size"], found["input_shape"], found["margin"]) == (4, (3, 8, 8), 0.001)


def test_flags_beat_the_config_file(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: 7\nseed: 5\ncheck: yes\njson: false")
    found = parse("--steps", "3", "--config", "a.yaml")
    assert (found["steps"], found["seed"], found["check"], found["as_json"]) == (3, 5, True, False)


def test_arguments_as_mlflow_run_passes_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_LAUNCHER_PID", "999999999")
    (tmp_path / "a.yaml").write_text("steps: 7\nseed: 5")
    line = "--steps=3 --seed=1 --config a.yaml --check True --json false --run_name x"
    found = parse(*line.split())
    assert (found["steps"], found["seed"], found["run_name"]) == (7, 1, "x")
    assert (found["check"], found["as_json"]) == (True, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"stepz: 1", "line 1: unknown option 'stepz'. Did you mean steps?"),
        (b"steps: 1\nSteps: 2", "line 2: steps is given twice"),
        (b"steps:", "has no value"),
        (b"", "is empty"),
        (b"steps: {a: 1}", "no nesting"),
        (b"steps: &a [*a]", "no nesting"),
        (b"steps: " + b"[" * 5000, "nested"),
        (b"steps=1", "must hold lines of the form"),
        (b"\tsteps: 1", "tab"),
        (b"# gr\xf6\xdfe\nsteps: 1", "Save it as UTF-8"),
        (b"#" * (MAX_CONFIG_BYTES + 1), "over 64 KB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError) as caught:
        read_options(tmp_path / "a.yaml", ["steps"])
    assert message in str(caught.value)


def test_a_python_tag_runs_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("model: !!python/object/apply:os.mkdir [made]")
    assert read_options(tmp_path / "a.yaml", ["model"]) == {"model": "made"}
    assert not (tmp_path / "made").exists()


@given(st.text())
def test_any_text_survives_a_config_file(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.yaml"
    path.write_text(yaml.safe_dump({"run_name": text}))
    assert read_options(path, ["run_name"]) == {"run_name": text}


@given(st.text("steps:-[]{}&*!|>'\"#?%, \n\t\0é1").map(str.encode) | st.binary())
def test_no_file_gives_a_traceback(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.yaml"
    path.write_bytes(content)
    try:
        outcome = set(read_options(path, ["steps"])) <= {"steps"}
    except InputError as error:
        outcome = str(path) in str(error)
    assert outcome
