"""The manual says what is so. test_product.py runs the README, test_tutorials.py the tutorials."""

import re
import shlex

import click
import pytest
import yaml
from installed import GIT_URL, Installed, faults_of
from manual import PAGES, TUTORIALS, blocks, commands, made_small
from support import ROOT, Stored, finish, start, strict_json

from recipes.cli import main


def options_of(command):
    inner = command.commands.values() if isinstance(command, click.Group) else ()
    own = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
    return own.union(*map(options_of, inner))


@pytest.mark.parametrize("page", PAGES + TUTORIALS)
def test_each_command_has_the_options_that_it_is_given(page):
    for words in (shlex.split(command) for command in commands(page)):
        if words[0] == "samerun":
            known = options_of(main if words[1] == "image" else main.commands[words[1]])
            own = words[: words.index("--")] if "--" in words else words
            assert {word for word in own if word.startswith("--")} <= known, words


@pytest.mark.parametrize("page", PAGES + TUTORIALS)
def test_each_link_leads_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall("(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] + TUTORIALS if f"({page})" not in readme] == []


@pytest.mark.thorough
def test_the_example_of_a_new_recipe_works_four_times_at_once_on_a_new_store(tmp_path):
    listed = "\nfrom recipes.cli import main\nmain.add_command(count_lines)\nmain()"
    (tmp_path / "new.py").write_text(blocks("docs/architecture.md", "python")[-1] + listed)
    (tmp_path / "README.md").write_text("a\nb\n")
    words = ["new.py", "count-lines", "--json", "--check", "--experiment", "new"]
    for done in list(map(finish, [start(tmp_path, "python", *words) for _ in range(4)])):
        assert (done.returncode, strict_json(done.stdout)["lines"]) == (0, 2), done.stderr
    runs = Stored(tmp_path).parents()
    assert [(run.info.status, run.info.experiment_id) for run in runs] == [("FINISHED", "1")] * 4
    assert "Lines      2" in next(tmp_path.rglob("report.html")).read_text()


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = Installed(tmp_path_factory.mktemp("manual"))
    assert not faults_of(user.follow("README.md"))
    return user


@pytest.mark.thorough
@pytest.mark.parametrize("page", [page for page in PAGES[1:] if commands(page)])
def test_the_commands_of_each_page_run(user, page):
    assert not faults_of(user.follow(page))


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"])
def test_each_entry_point_runs_through_mlflow_run(user, recipe):
    given = {
        "compare": "-Pmodel=net.py:build -Pcandidate=torch",
        "bisect": "-Pmodel=net.py:build -Pgood=HEAD~2",
        "run": "'-Pcommand=python train.py' -Ptwice=yes",
        "reproduce": f"-Prun_id={user.last_run('flops').info.run_id}",
        "flops": "-Pmodel=net.py:build",
        "profile-ops": "-Pops=relu",
        "pointcloud": "-Pconfig_file=config.py -Pmodel=segmenter.py:build -Psave_labels=labels.ply",
        "eval-crnn": "-Pdata=labels.txt -Pmodel=builtin",
        "export-crnn": "-Pmodel=builtin",
    }.get(recipe, "")
    earlier = {run.info.run_id for run in Stored(user.folder).parents()}
    done = user.run(*made_small(f"mlflow run {GIT_URL} -e {recipe} {given}"))
    assert done.returncode == 0, done.stderr
    store = Stored(user.folder)
    (run,) = [run for run in store.parents() if run.info.run_id not in earlier]
    assert run.data.tags["mlflow.project.entryPoint"] == recipe
    assert run.info.status == store.result(run)["status"] == "FINISHED"
