"""Each cause is planted in a script, and must be named, placed and confirmed."""

import shutil
import sysconfig
import tempfile
from pathlib import Path

import pytest
from planted import as_json, causes, diff, line_of, record, twice, write_script
from support import patched_python

thorough = pytest.mark.thorough
SET_LABELS = """
    names = [f"class {n % 4}" for n in range(64)] + list("abcdefgh")
    order = {name: n % 4 for n, name in enumerate(set(names))}
    y = torch.tensor([order[name] for name in names[8:]])
"""
RACE = {
    "data": "torch.set_num_threads(2); picks = torch.randint(4, (400_000,))",
    "forward": "h = h + (self.table[picks] * torch.linspace(-1, 2, len(picks))[:, None]).mean(0)",
    "init": "self.table = nn.Parameter(torch.randn(4, 16))",
}
OWN_GENERATOR = {
    "data": "jitter = np.random.default_rng()",
    "batch": "if step >= 5: a = a + torch.tensor(jitter.normal(size=8)).float()",
}
# The cause, the slots, the step and phase, and texts of the operator, the module and the line.
PLANTED = [
    ("hash_seed", {"data": SET_LABELS}, 0, "data", "lift_fresh", None, "y = torch.tensor"),
    ("unseeded_generator", OWN_GENERATOR, 5, "data", "lift_fresh", None, "jitter.normal"),
    ("nondeterministic_kernel", RACE, 0, "backward", "index_put", "Net", "self.table[picks]"),
    ("torch_random", {"seeds": ""}, 0, "start", "uniform_", "body.0", "self.body = "),
    (
        "numpy_random",
        {"seeds": "torch.manual_seed(0)", "batch": "if step == 2: a = a * np.random.rand()"},
        *(2, "data", "mul", None, "np.random.rand"),
    ),
    (
        "python_random",
        {"seeds": "torch.manual_seed(0)", "forward": "h = h * random.random()"},
        *(0, "forward", "mul", "Net", "random.random"),
    ),
    (
        "clock",
        {"epoch": "torch.manual_seed(int(time.time()))"},
        *(4, "data", "", None, "for a, b"),
    ),
    (
        "uninitialised_memory",
        {
            "init": """
                litter = [np.full(600, id(self) % 9973 / 9973, "f4") for _ in range(500)]
                del litter
                self.scale = nn.Parameter(torch.empty(20, 16))
            """,
            "forward": "h = h * self.scale.nan_to_num().clamp(-1, 1).mean(0)",
        },
        *(0, "start", "empty", "Net", "torch.empty"),
    ),
]


@thorough
@pytest.mark.parametrize("case", PLANTED, ids=lambda case: case[0])
def test_a_cause_is_named_placed_and_confirmed(project, case):
    cause, slots, step, phase, operator, module, line = case
    script = write_script(project, **slots)
    result = twice(project)
    found = result["divergence"]
    assert (result["verdict"], causes(result)) == ("diverged", [(cause, True)])
    assert (found["step"], found["phase"], found["module"]) == (step, phase, module)
    assert operator in found["operator"] and found["source"] == line_of(script, line)


@pytest.mark.thorough
def test_two_causes_at_once(project):
    script = write_script(
        project, **RACE | OWN_GENERATOR | {"data": f"{RACE['data']}; {OWN_GENERATOR['data']}"}
    )
    result = twice(project)
    assert causes(result) == [("nondeterministic_kernel", True), ("unseeded_generator", True)]
    first, (second,) = result["divergence"], result["divergence"]["further"]
    assert (first["step"], first["phase"], first["module"]) == (0, "backward", "Net")
    assert "index_put" in first["operator"] and first["source"] == line_of(script, "table[picks]")
    assert (second["step"], second["source"]) == (5, line_of(script, "jitter.normal"))
    assert second["lines"][0].startswith(line_of(script, "default_rng"))


# Without PyTorch a run takes no time, and is judged by its file.
QUICK = {
    "hash_seed": "list(set('abcdefghijkl'))",
    "python_random": "__import__('random').random()",
    "numpy_random": "__import__('numpy').random.rand()",
    "unseeded_generator": "__import__('random').Random().random()",
    "clock": "__import__('datetime').datetime.now()",
    "unknown": "open('/proc/self/stat').read()",
}


@pytest.mark.parametrize(
    "names", [*([name] for name in QUICK), ["python_random", "hash_seed", "clock"]]
)
def test_a_script_without_steps_is_judged_by_its_files(project, names):
    values = ", ".join(QUICK[name] for name in names)
    (project / "train.py").write_text(
        f"import time\ntime.time()\nprint({values}, file=open('out.txt', 'w'))\n"
    )
    result = twice(project)
    assert (result["verdict"], result["steps"]) == ("diverged", 0)
    assert sorted(causes(result)) == sorted((name, name != "unknown") for name in names)


# The last pair has one order under the hash seeds 1 to 6.
@pytest.mark.parametrize("names", [pytest.param("'cat', 'dog'", marks=thorough), "'ham', 'spam'"])
def test_a_set_of_two_does_not_pass_by_chance(project, names):
    """A listing is a suspect too, and would seem to be the cure in every other pair of runs."""
    text = "import os; os.listdir('..')\nprint(list({order}), file=open('out.txt', 'w'))"
    (project / "train.py").write_text(text.format(order=f"set([{names}])"))
    assert causes(twice(project)) == [("hash_seed", True)]
    (project / "train.py").write_text(text.format(order=f"sorted(list(set([{names}])))"))
    assert twice(project)["verdict"] == "identical"


@thorough
def test_what_no_pin_reaches_is_unknown_and_still_placed(project):
    slots = {
        "batch": "if step == 3: a = a + int(open('/proc/self/stat').read().split()[0]) % 997 / 997"
    }
    script = write_script(project, **slots)
    found = twice(project)["divergence"]
    assert (found["cause"], found["confirmed"], found["step"]) == ("unknown", False, 3)
    assert found["source"] == line_of(script, "/proc/self")


@thorough
def test_the_thread_count(project):
    slots = {
        "forward": "h = h + (h.repeat(1, 30_000) @ torch.linspace(-1, 1.1, 480_000))[:, None].sin()"
    }
    write_script(
        project, **slots | {"batch": "a = a * torch.linspace(0, 1, 999_983).sin().sum() / 5e5"}
    )
    result = diff(project, record(project), record(project, OMP_NUM_THREADS="2"))
    assert causes(result) == [("threads", True)] and result["divergence"]["step"] == 0


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=thorough)])
def test_an_unsorted_listing(project, trains):
    """tmpfs lists by the order of creation, so two copies of a folder differ as on two machines."""
    reading = "[float(open(f'data/{name}').read()) for name in os.listdir('data')]"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        runs = []
        for name, numbers in (("a", range(8)), ("b", reversed(range(8)))):
            (folder := Path(memory, name, "data")).mkdir(parents=True)
            for number in numbers:
                (folder / f"{number}.txt").write_text(str(number))
            (folder.parent / "train.py").write_text(
                f"import os\nprint({reading}, file=open('out.txt', 'w'))"
            )
            if trains:
                write_script(folder.parent, data=f"x = x * torch.tensor({reading})")
            runs.append(record(folder.parent, MLFLOW_TRACKING_URI=f"sqlite:///{project}/mlflow.db"))
        result = diff(project, *runs)
    assert causes(result) == [("file_order", True)]
    assert result["divergence"]["step"] == (0 if trains else None)


@thorough
def test_a_validation_pass_that_moves_the_shuffle(project):
    validation = """
        if "--validate" in sys.argv:
            with torch.no_grad():
                for a, _ in DataLoader(TensorDataset(x, y), 32): model.eval()(a)
            model.train()
    """
    script = write_script(project, epoch=validation)
    result = diff(project, record(project), record(project, "train.py", "--validate"))
    assert causes(result) == [("torch_random", True)] and result["divergence"]["step"] == 4
    assert result["divergence"]["lines"][0].startswith(line_of(script, "for a, _"))
    assert "fork_rng" in result["divergence"]["remedy"]


@thorough
def test_changed_code_is_found_by_a_rerun_of_todays_code(project):
    script = write_script(project)
    first = record(project)
    write_script(project, seeds="# a new line\ntorch.manual_seed(0)", forward="h = h * 1.001")
    result = as_json(project, "reproduce", first["run_id"], "--current-code")
    found = result["divergence"]
    assert causes(result) == [("code", True)]
    assert (found["step"], found["phase"], found["operator"]) == (0, "forward", "aten.mul")
    assert found["source"] == line_of(script, "1.001")
    assert [d["kind"] for d in result["differences"]] == ["code"]


def test_changed_data_is_told_from_a_harmless_edit(project):
    text = "print(open('table.csv').read(), file=open('out.txt', 'w'))\n"
    (project / "train.py").write_text(text)
    (project / "table.csv").write_text("1,2")
    first = record(project)
    (project / "train.py").write_text(f"# a comment\n{text}")
    assert diff(project, first, record(project))["verdict"] == "identical"
    (project / "table.csv").write_text("1,3")
    assert causes(diff(project, first, record(project))) == [("data", True)]
    assert causes(as_json(project, "reproduce", first["run_id"])) == [("data", True)]


@pytest.mark.parametrize(
    ("imported", "cause"), [("lib", ("packages", True)), ("os", ("unknown", False))]
)
def test_a_package_is_blamed_only_if_the_script_imports_it(project, tmp_path, imported, cause):
    python = patched_python(tmp_path / "env", "") / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    code = f"import {imported}\nprint(open('{packages}/lib.py').read(), file=open('out.txt', 'w'))"
    (project / "train.py").write_text(code)
    runs = []
    for version in (1, 2):
        shutil.rmtree(packages / "lib-1.dist-info", ignore_errors=True)
        (packages / f"lib-{version}.dist-info").mkdir()
        (packages / "lib.py").write_text(f"VALUE = {version}")
        runs.append(as_json(project, "run", "--", python, "train.py"))
    assert causes(diff(project, *runs)) == [cause]


def test_a_variable_that_the_script_reads_is_part_of_its_command(project):
    (project / "train.py").write_text(
        "import os\nprint(os.getenv('WIDTH'), file=open('out.txt', 'w'))"
    )
    runs = record(project, WIDTH="3"), record(project, WIDTH="4")
    found = diff(project, *runs)["divergence"]
    assert (found["cause"], found["confirmed"]) == ("code", True)
    assert "WIDTH=3, then WIDTH=4" in found["evidence"]
    assert causes(diff(project, *runs, "--no-rerun")) == [("unknown", False)]
    assert as_json(project, "reproduce", runs[0]["run_id"])["verdict"] == "identical"
