"""The beam search, its language model, and the order of right-to-left text."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from toolkit.core.errors import InputError
from toolkit.features.crnn.fonts import shipped_fonts, sized
from toolkit.features.crnn.labelled import Labelled
from toolkit.features.crnn.samerun_crnn.bidi import reordered
from toolkit.features.crnn.samerun_crnn.decoding import BeamSearch, best_path
from toolkit.features.crnn.samerun_crnn.language import Language, learn
from toolkit.features.crnn.samerun_crnn.lines import Design
from toolkit.features.crnn.text_order import find_text_order

ALPHABET = " abcdehklmnort01BKOQ"
ENGLISH = Language(learn(["the cat ate the book on the mat", "BOOK"] * 50))
HEBREW = "".join(map(chr, range(0x5D0, 0x5EB)))


def chances(*glyphs):
    """A glyph of two characters is the first by 55% and the second by 45%."""
    rows = np.zeros((2 * len(glyphs), 1 + len(ALPHABET)), np.float32)
    rows[1::2, 0] = 1
    for row, glyph in zip(rows[::2], glyphs, strict=True):
        row[[1 + ALPHABET.index(c) for c in glyph]] = [0.55, 0.45] if glyph[1:] else 1
    return rows


def text_of(path, alphabet=ALPHABET):
    return "".join(alphabet[number - 1] for number in path.classes)


def test_the_language_settles_a_doubt_and_the_confidence_stays_the_networks():
    doubtful = chances("t", "bh", "ce", " ", "c", "a", "t")
    path = BeamSearch(ALPHABET, ENGLISH, ())(doubtful)
    assert (text_of(best_path(doubtful)), text_of(path)) == ("tbc cat", "the cat")
    assert path.confidences(doubtful) == pytest.approx([1, 0.45, 0.45, 1, 1, 1, 1])


@pytest.mark.parametrize(
    "glyphs", [("b", "0o", "o", "k"), ("B", "0O", "O", "K"), ("B", "QO", *"OK")]
)
def test_a_code_is_left_as_the_network_reads_it(glyphs):
    found = BeamSearch(ALPHABET, ENGLISH, ())(chances(*glyphs))
    assert text_of(found) == "".join(glyph[0] for glyph in glyphs)


def test_a_listed_word_wins_a_doubt_and_no_certainty():
    search = BeamSearch(ALPHABET, None, {"berne", "book"})
    assert text_of(search(chances("b", "ce", *"rne b", "0o", *"ok barne"))) == "berne b0ok barne"


@given(st.integers(0, 10**6))
def test_the_search_finds_the_likeliest_text_over_all_alignments(seed):
    table = np.random.default_rng(seed).dirichlet([5] * 3, 3).astype(np.float32)
    totals = Counter()
    for classes in itertools.product(range(3), repeat=3):
        text = "".join("_ab"[number] for number, _ in itertools.groupby(classes)).replace("_", "")
        totals[text] += table[range(3), classes].prod()
    found = text_of(BeamSearch("ab", None, ())(table), "ab")
    assert totals[found] == pytest.approx(max(totals.values()))


def test_a_cost_is_the_log_of_the_counts():
    language = Language(learn(["ab", "ac", "ac", "ac", "7"]))
    assert language.cost("ab") == pytest.approx(math.log(4), abs=1 / 8)
    assert language.cost("3") == language.cost("7") and language.cost("ac ") == 0


@pytest.mark.parametrize(
    ("typed", "printed"),
    [  # as in Unicode's annex 9, with capitals for right-to-left letters
        ("ABC DE", "ED CBA"),
        ("ABC 1,250.5 DE.", ".ED 1,250.5 CBA"),
        ("ABC (DE) 12 34", "34 12 (ED) CBA"),
        ("ABCD car is EFG", "GFE car is DCBA"),
        ("he said AB 12 CD today", "he said DC 12 BA today"),
    ],
)
def test_right_to_left_text_is_printed_and_read_back(typed, printed):
    hebrew = str.maketrans("ABCDEFG", HEBREW[:7])
    assert reordered(typed.translate(hebrew))[0] == printed.translate(hebrew)
    assert reordered(printed.translate(hebrew))[0] == typed.translate(hebrew)


@given(st.text(HEBREW[:3] + "ab12 .,%"))
def test_reordering_says_where_each_character_was(text):
    other, places = reordered(text)
    assert sorted(places) == list(range(len(text))) and other == "".join(text[at] for at in places)


def test_the_images_tell_the_order_of_the_labels_or_the_user_is_asked(tmp_path):
    rng, design, entries = random.Random(0), Design("compact", "horizontal", "", "ink"), []
    for number in range(120):
        text, image = "".join(rng.choices(HEBREW, k=7)), Image.new("L", (160, 40), 255)
        ImageDraw.Draw(image).text((6, 2), text[::-1], 0, sized(str(shipped_fonts()[0]), 28))
        image.save(file := tmp_path / f"{number}.png")
        entries.append(Labelled(str(file), text))
    assert find_text_order(entries, design) == "logical"
    assert find_text_order([Labelled(e.image, e.text[::-1]) for e in entries], design) == "visual"
    mixed_up = [Labelled(a.image, b.text) for a, b in itertools.pairwise(entries)]
    for doubtful in (entries[:3], mixed_up):
        with pytest.raises(InputError, match="--text-order logical"):
            find_text_order(doubtful, design)
