"""Each tutorial runs as written from a wheel, and prints what its page shows."""

import json
import re
import shlex
import shutil

import pytest
from installed import Installed, faults_of
from manual import OWN_HEADING, TUTORIALS, blocks, commands
from tutorials import Reader, edit, example_of, named_file, steps, unprinted

from recipes.cli import main

LESSONS = [page for page in TUTORIALS if not page.endswith("README.md")]


@pytest.mark.parametrize("page", LESSONS)
def test_quoted_code_is_the_examples_and_each_edit_applies(page, tmp_path):
    folder = shutil.copytree(example_of(page), tmp_path / "example")
    for language, block in steps(page):
        if language == "python":
            name, code = named_file(block)
            lines = [line.strip() for line in (folder / name).read_text().splitlines()]
            assert "\n".join(map(str.strip, code.splitlines())) in "\n".join(lines)
        elif language == "diff":
            edit(folder, block)
    for file in folder.glob("*.py"):
        compile(file.read_text(), file, "exec")


@pytest.mark.parametrize("page", LESSONS)
def test_each_command_parses(page):
    typed = [words for words in map(shlex.split, commands(page)) if words[0] == "samerun"]
    assert typed
    for _, name, *arguments in typed:
        main.commands[name].make_context(name, arguments).close()


def test_the_readmes_diagnoses_are_those_of_the_tutorials():
    shown = "".join(block for page in LESSONS for block in blocks(page, "text")).splitlines()
    outputs = [block for block in blocks("README.md", "text") if block.startswith("$ ")]
    assert len(outputs) == 3
    for command, *lines in map(str.splitlines, outputs):
        assert any(typed.startswith(command[2:]) for page in LESSONS for typed in commands(page))
        assert set(lines) <= set(shown)


@pytest.mark.parametrize(
    ("printed", "is_found"),
    [
        ("Where  step 6, net.py:18: error 2.5e-07 in 1,200 rows", True),
        ("Where  step 7, net.py:18: error 1.0e-03 in 64 rows", False),
        ("Where  step 6, net.py:19: error 1.0e-03 in 64 rows", False),
        ("Where  step 6, port.py:18: error 1.0e-03 in 64 rows", False),
    ],
)
def test_an_output_may_differ_from_its_page_only_in_figures(printed, is_found):
    shown = "Where      step 6, net.py:18: error 1.0e-03 in 64 rows"
    assert unprinted(shown, printed) == ([] if is_found else [shown])


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("tutorials"))


def check_recogniser(reader):
    labels = (reader.folder / "meters/test/labels.txt").read_text().split()[1:6:2]
    last = {re.search("ocr|client|$", line)[0]: text for line, text in reader.printed.items()}
    assert last["ocr"].split() == labels
    assert [row["text"] for row in json.loads(last["client"])["predictions"]] == labels


def check_pull_request(reader):
    assert "❌ slower" in (reader.folder / "comment.md").read_text()


def check_pointcloud(reader):
    before, after = (text for line, text in reader.printed.items() if line.startswith("samerun"))
    assert float(re.search(r"(?m)^search +\S+ +([\d.]+)%", before)[1]) > 50
    peaks = [int(re.search(r"peak RAM (\d+) MB", text)[1]) for text in (before, after)]
    assert peaks[0] - peaks[1] > 200  # 8,000 squared distances take 256 MB
    assert b" label\n" in (reader.folder / "room.ply").read_bytes()[:1000]


FURTHER_CHECKS = {
    "recogniser": check_recogniser,
    "pull-request": check_pull_request,
    "pointcloud": check_pointcloud,
}


@pytest.mark.thorough
@pytest.mark.parametrize("page", LESSONS)
def test_the_example_prints_what_the_page_shows(user, page, tmp_path):
    reader = Reader(user, tmp_path)
    reader.follow(page)
    if check := FURTHER_CHECKS.get(reader.folder.name):
        check(reader)


@pytest.mark.thorough
@pytest.mark.parametrize("page", LESSONS)
def test_the_commands_for_ones_own_files_run(user, page):
    ended = user.follow(page, after=OWN_HEADING)
    assert ended and not faults_of(ended)
