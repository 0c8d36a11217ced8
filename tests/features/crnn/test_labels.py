"""Every label format, as people save it, and the lines that cannot be used."""

import io
import json
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import outside_data

from toolkit.core.errors import InputError
from toolkit.features.crnn.alphabet import normalised, read_alphabet
from toolkit.features.crnn.labels import read_labels
from toolkit.features.crnn.real_lines import Audit, LineIndex
from toolkit.features.crnn.samerun_crnn.images import BadImage
from toolkit.features.crnn.samerun_crnn.lines import Design

decode = Design("compact", "horizontal", "").decode
QUOTED = 'say "hi", NA'
LISTINGS = {
    "PaddleOCR": f"a b.png\t{QUOTED}\nc.JPG\tNA",
    "PaddleOCR with lists": f'["a b.png"]\t{QUOTED}\n["c.JPG"]\tNA',
    "a space for the tab": f"a b.png {QUOTED}\nc.JPG NA",
    "ICDAR": 'a b.png, "say \\"hi\\", NA"\nc.JPG, "NA"',
    "EasyOCR": f"filename,words\na b.png,{QUOTED}\nc.JPG,NA",
    "all quoted": '"a b.png"\t"say ""hi"", NA"\n"c.JPG"\t"NA"',
    "empty columns": f"filename,words,\na b.png,{QUOTED},\nc.JPG,NA,",
    "a line break in a cell": 'a b.png,"say\n""hi"", NA"\nc.JPG,"\nNA"',
    "a spreadsheet": 'Filename;Words\n"a b.png";"say ""hi"", NA"\n;\nc.JPG;NA',
    "pandas": ',filename,words\n0,a b.png,"say ""hi"", NA"\n1,c.JPG,NA',
    "the text first": 'text;file_name\n"say\n""hi"", NA";a b.png\nNA;c.JPG',
    "a third column": f"split\timage_name\tlabel\ntrain\ta b.png\t{QUOTED}\nval\tc.JPG\tNA",
    "a title and other names": f"My lines\nFILENAME,IDENTITY\na b.png,{QUOTED}\nc.JPG,NA",
}
DOCUMENTS = {
    "labels.json": json.dumps({"a b.png": QUOTED, "c.JPG": "NA"}, indent=1),
    "mmocr.json": json.dumps(
        {
            "data_list": [
                {"img_path": n, "instances": [{"text": t}]}
                for n, t in [("a b.png", QUOTED), ("c.JPG", "NA")]
            ]
        }
    ),
    "old.jsonl": "\n".join(
        json.dumps({"filename": n, "text": t}) for n, t in [("a b.png", QUOTED), ("c.JPG", "NA")]
    ),
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": n, "text": t}) for n, t in [("a b.png", QUOTED), ("c.JPG", "NA")]
    ),
    **{f"{name}.txt": text for name, text in LISTINGS.items()},
}


def png(size=(64, 16), mode="L", colour="white"):
    Image.new(mode, size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def found(path):
    return [(Path(e.image).name, e.problem or e.text) for e in read_labels(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_label_file_gives_the_same_lines(tmp_path, name, encoding):
    text = DOCUMENTS[name] if encoding == "utf-8" else DOCUMENTS[name].replace("\n", " \r\n\r\n")
    write(tmp_path, {name: text.encode(encoding), "images/a b.png": png(), "images/c.JPG": png()})
    assert found(tmp_path / name) == [("a b.png", QUOTED), ("c.JPG", "NA")]
    assert [entry.read() for entry in read_labels(tmp_path / name)] == [png()] * 2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"gt.txt": "./2425/1/115_Lube_45484.jpg 45484"}, [("115_Lube_45484.jpg", "Lube")]),
        ({"0.png": "", "0.txt": "a b\n"}, [("0.png", "a b")]),
        (
            {"metadata.csv": "file_name,text\n0.png,a", "labels.json": '{"0.png": "a"}'},
            [("0.png", "a")],
        ),
        (
            {"gt.txt": "# IAM\na01-000u-00 ok 154 19 408 746 1661 89 A|MOVE\n"},
            [("a01-000u-00.png", "A MOVE")],
        ),
        (
            {"gt.txt": "0.png\t###\n1.png\t#"},
            [("0.png", "it is marked ###, as unreadable"), ("1.png", "#")],
        ),
        (
            {"two words_0.jpg": "", "b_c_1.jpg": ""},
            [("b_c_1.jpg", "b_c"), ("two words_0.jpg", "two words")],
        ),
        (
            {"p/1.gt.txt": "cafe\u0301\r\n", "p/1.bin.png": "", "q/1.gt.txt": "x", "q/2.tif": ""},
            [
                ("1.bin.png", "caf\u00e9"),
                ("1.gt.txt", "it has no image"),
                ("2.tif", "it has no .gt.txt"),
            ],
        ),
    ],
)
def test_a_folder_is_told_by_its_files(tmp_path, files, expected):
    write(tmp_path, files)
    assert found(tmp_path) == expected


def test_an_lmdb_is_counted_from_1_and_left_unchanged(tmp_path):
    with lmdb.open(str(tmp_path), lock=False) as database, database.begin(write=True) as rows:
        for key, value in {
            "num-samples": b"1",
            "image-000000001": png(),
            "label-000000001": "字".encode(),
        }.items():
            rows.put(key.encode(), value)
    assert [(entry.text, entry.read()) for entry in read_labels(tmp_path)] == [("字", png())]
    assert [path.name for path in tmp_path.iterdir()] == ["data.mdb"]


@pytest.mark.parametrize("name", ["", "imgs.lmdb", "old_label.jsonl", "old_label.txt"])
def test_mmocrs_own_files_agree(name):
    entries = list(read_labels(outside_data("ocr") / "mmocr-toy" / name))
    assert (len(entries), sum(entry.text == "HOTEL" for entry in entries)) == (10, 2)
    assert all(decode(entry.read()).width for entry in entries)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"labels.txt": "a.png\tcafé".encode("cp1252")}, "not UTF-8"),
        ({"labels.txt": "just some\nprose"}, "line 1: it names no image"),
        ({"labels.csv": "filename,words,label\na.png,a,b"}, "Which column .* 'words', 'label'"),
        ({"labels.csv": "filename,split\na.png,train"}, "Which column .* 'split'"),
        ({"labels.csv": "a.png,Route66,train\nb.png,x,val"}, "is 'Route66,train' one text"),
        ({"labels.csv": "a.png,a", "labels.txt": "a.png b"}, "Give one: labels.csv, labels.txt"),
        ({"0.png": "", "0.txt": "0 0.5 0.5 0.2 0.1"}, "it holds boxes"),
        ({f"{name}_{n}.png": "" for n in range(2) for name in ("scan", "bill")}, "no labels"),
        ({"labels.txt": "a.png\ta\t0.9"}, "more than two columns"),
        ({"labels.json": "[" * 100_000}, "not valid JSON"),
        ({"train.txt": "", "val.txt": ""}, "Give one: train.txt, val.txt"),
        ({f"scan_{n}.png": "" for n in range(3)}, "no labels: .* such as scan_N"),
    ],
)
def test_what_is_no_data_set_is_refused_with_its_cause(tmp_path, files, words):
    write(tmp_path, files)
    with pytest.raises(InputError, match=words):
        list(read_labels(tmp_path))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).filter(
        lambda t: t.strip() and '""' not in t
    )
)
def test_any_text_after_a_tab_is_the_label(tmp_path, text):
    write(tmp_path, {"labels.txt": f"a.png\t{text}\n"})
    assert found(tmp_path / "labels.txt") == [("a.png", normalised(text))]


def test_each_line_that_cannot_be_learnt_is_listed_with_its_reason(tmp_path):
    # 16 px at a height of 32 give four frames: enough for "aab", with its blank, and not "aabb".
    labels = "n.png aab\nn.png aabb\nn.png abc\ngone.png a\ncut.png a\nn.png"
    write(tmp_path, {"labels.txt": labels, "n.png": png((16, 32)), "cut.png": png()[:60]})
    audit, design = Audit(), Design("compact", "horizontal", "ab")
    index = LineIndex(tmp_path / "index").write(audit.usable(read_labels(tmp_path), design, True))
    assert (len(index), index.sample(0, design)[1]) == (1, "aab")
    assert [skipped.reason for skipped in audit.skipped] == [
        "too long to align",
        "unknown characters",
        "unreadable image",
        "unreadable image",
        "bad label",
    ]
    assert len(list(Audit().usable(read_labels(tmp_path), design, to_learn=False))) == 3


def test_images_come_out_grey_on_white_and_huge_ones_are_refused():
    assert np.asarray(decode(png(mode="RGBA", colour=(0, 0, 0, 0)))).min() == 255
    Image.fromarray(np.array([[0, 32768, 65535]], np.uint16)).save(deep := io.BytesIO(), "PNG")
    assert np.asarray(decode(deep.getvalue())).tolist() == [[0, 127, 255]]
    with pytest.raises(BadImage, match="over 50,000,000 pixels"):
        decode(png((8000, 8000), "1"))


def test_an_alphabet_file_keeps_its_order_and_its_space(tmp_path):
    write(tmp_path, {"chars.txt": "b \r\n \r\n\r\na\r\ne\u0301\r\n".encode("utf-8-sig")})
    assert read_alphabet("chars.txt", tmp_path.joinpath) == "b a\u00e9"
    assert read_alphabet("0120", tmp_path.joinpath) == "012"


@pytest.mark.parametrize("given", ["arabic", "Korean", "thai", "dict/keys.lst"])
def test_a_word_is_not_taken_for_its_letters(tmp_path, given):
    with pytest.raises(InputError, match="a name, a file, or these very characters"):
        read_alphabet(given, tmp_path.joinpath)
    kept = ["acgt", "abcdef", "ATCG", "0123456789.-"]
    assert [read_alphabet(text, tmp_path.joinpath) for text in kept] == kept
    assert sum(map(str.isalpha, read_alphabet("Cyrillic", tmp_path.joinpath))) == 2 * 36


def test_images_are_found_from_a_projects_root_or_from_the_given_one(tmp_path):
    name = "train_data/rec/train/0.png"
    write(tmp_path, {"train_data/rec/gt.txt": f"{name}\ta", name: "1", f"other/{name}": "2"})
    labels = tmp_path / "train_data" / "rec" / "gt.txt"
    assert [next(read_labels(labels, at)).read() for at in (None, tmp_path / "other")] == [
        b"1",
        b"2",
    ]


def test_a_detectors_boxes_become_lines(tmp_path):
    page = Image.new("L", (90, 60), 255)
    page.paste(0, (10, 20, 50, 30))
    page.save(tmp_path / "page.png")
    points = [[10, 20], [50, 20], [50, 30], [10, 30]]
    boxes = [{"transcription": text, "points": points} for text in ("a, b", "###")]
    write(tmp_path, {"Label.txt": f"page.png\t{json.dumps([*boxes, {}])}"})
    kept, marked, broken = read_labels(tmp_path / "Label.txt")
    line = decode(kept.read())
    assert (kept.text, line.size, line.getextrema()) == ("a, b", (40, 10), (0, 0))
    assert "unreadable" in marked.problem and "no list of boxes" in broken.problem
