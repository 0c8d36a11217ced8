"""The networks, the generator, the batches and the score, without a run."""

import argparse
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT

from toolkit.core.errors import InputError
from toolkit.features.crnn.alphabet import NAMED
from toolkit.features.crnn.checkpoints import Checkpoint, read_checkpoint
from toolkit.features.crnn.config import Optimisation
from toolkit.features.crnn.feed import Feed
from toolkit.features.crnn.fonts import shipped_fonts, useful_fonts
from toolkit.features.crnn.generator import Generator
from toolkit.features.crnn.launch import Launch
from toolkit.features.crnn.optimizers import Muon
from toolkit.features.crnn.samerun_crnn.decoding import Read
from toolkit.features.crnn.samerun_crnn.lines import Design, frames_needed
from toolkit.features.crnn.samerun_crnn.networks import build_network
from toolkit.features.crnn.samerun_crnn.reader import read_lines
from toolkit.features.crnn.scoring import Confusion, score_lines

GOLDEN = ROOT / "tests" / "golden"
DIRECTIONS = ["horizontal", "vertical"]
DESIGN = Design("compact", "horizontal", NAMED["ascii"])
FONTS = list(map(str, shipped_fonts()))
GENERATOR = Generator(DESIGN.alphabet, "horizontal", FONTS, [], [3, 8], "mixed", seed=0)


def golden_weights():
    """The weights that the original network had when it gave the golden logits."""
    weights = {}
    for index, (key, shape) in enumerate(
        sorted(json.loads((GOLDEN / "classic_state_dict.json").read_text()).items())
    ):
        drawn = np.asarray(np.random.RandomState(index).standard_normal(shape))
        if len(shape) > 1:
            drawn *= np.sqrt(2 / np.prod(shape[1:]))
        else:
            drawn = (
                1 + 0.1 * abs(drawn)
                if key.endswith(("running_var", "norm.weight"))
                else 0.1 * drawn
            )
        weights[key] = torch.tensor(0) if key.endswith("tracked") else torch.tensor(drawn).float()
    return weights


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_classic_checkpoint_gives_the_original_networks_logits(tmp_path, direction):
    saved = {"model": golden_weights(), "epoch": 1, "args": argparse.Namespace(direction=direction)}
    torch.save(saved, tmp_path / "crnn.pth")
    checkpoint = read_checkpoint(tmp_path / "crnn.pth", "0123456789", None)
    design, golden = checkpoint.design, np.load(GOLDEN / "classic_case.npz")
    line = design.prepare(Image.fromarray(golden[f"image_{direction}"]))
    batch = torch.from_numpy(design.stack([line], design.padded_px(len(line))))
    logits = checkpoint.network(design).eval()(batch).detach().numpy()
    assert logits.squeeze() == pytest.approx(golden[f"logits_{direction}"].squeeze(), abs=1e-4)
    with pytest.raises(InputError, match="reads 10 characters"):
        read_checkpoint(tmp_path / "crnn.pth", "012", None)


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Payload()}, tmp_path / "crnn.pth")
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(tmp_path / "crnn.pth", "ab", "horizontal")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("arch", ["compact", "document", "classic"])
def test_the_frame_count_is_the_networks_and_no_line_depends_on_its_batch(arch, direction):
    torch.manual_seed(0)
    design = Design(arch, direction, "abc")
    network, rng = build_network(design).eval(), np.random.default_rng(0)
    lines = [rng.integers(0, 256, (length, 32), np.uint8) for length in (1, 47, 47, 48, 101)]
    for length in {design.padded_px(len(line)) for line in lines}:
        assert network(torch.zeros(1, 1, length, 32)).shape[1] == design.frames(length)
    for line, among in zip(lines, read_lines(design, network, lines), strict=True):
        (alone,) = read_lines(design, network, [line])
        assert (alone.text, alone.confidence) == (among.text, pytest.approx(among.confidence, 1e-3))


def test_a_larger_alphabet_keeps_what_each_old_character_has_learnt():
    old, new = replace(DESIGN, alphabet="ab"), replace(DESIGN, alphabet="bxa")
    network, lines = build_network(old).eval(), torch.rand(1, 1, 32, 32)
    extended = Checkpoint(old, network.state_dict()).network(new).eval()
    torch.testing.assert_close(extended(lines)[..., [0, 3, 1]], network(lines))


@given(st.integers(0, 10**9), st.sampled_from(DIRECTIONS))
def test_a_sample_depends_only_on_the_seed_and_its_index(index, direction):
    generator = replace(GENERATOR, direction=direction)
    image, text = generator.sample(index)
    generator.sample(index + 1)
    assert generator.sample(index) == replace(generator).sample(index) == (image, text)
    assert replace(generator, seed=1).sample(index) != (image, text)
    assert generator.sample(index, "validation") != (image, text)
    assert 3 <= len(text) <= 8 and text == " ".join(text.split())
    assert replace(DESIGN, direction=direction).prepare(image).max() >= 254


def test_a_drill_has_more_look_alikes_in_training_and_the_same_validation():
    plain = replace(GENERATOR, alphabet="0a", lengths=[40, 40], degradation="none")
    drill = replace(plain, drills_look_alikes=True)
    text = "".join(drill.sample(index)[1] for index in range(20))
    assert set(text) == {"0", "a"} and text.count("0") / 800 == pytest.approx(4 / 5, abs=0.05)
    assert drill.sample(0, "validation") == plain.sample(0, "validation")


def test_a_corpus_gives_its_words_and_its_prose(tmp_path):
    (tmp_path / "words.txt").write_bytes("cat\r\n\r\nhorse\r\n".encode("utf-8-sig"))
    (tmp_path / "prose.txt").write_text("the cat sat\non a mat")
    for name, alphabet, whole in (
        ("words", "acehorst", "cat horse"),
        ("prose", "acehmnost ", "the cat sat on a mat"),
    ):
        generator = replace(GENERATOR, alphabet=alphabet, corpus_paths=[tmp_path / f"{name}.txt"])
        texts = [generator.sample(index)[1] for index in range(60)]
        assert sum(f" {text} " in f" {whole} " for text in texts) >= 45


def test_a_character_that_no_font_draws_is_refused_by_name():
    assert len(useful_fonts(shipped_fonts(), NAMED["ascii"])) == 16
    with pytest.raises(InputError, match=r"No font draws '字' \(U\+5B57\)"):
        useful_fonts(shipped_fonts(), "a字")
    assert len(useful_fonts(shipped_fonts(), "a字", may_lack=True)) == 16


@given(st.integers(0, 10**9))
def test_a_documents_line_repeats_and_can_be_aligned(index):
    generator, design = replace(GENERATOR, degradation="document"), replace(DESIGN, framing="ink")
    image, text = generator.sample(index)
    assert replace(generator).sample(index) == (image, text)
    assert design.prepare(image).shape[1] == 32 and len(text) <= 8


def test_muon_steps_equally_far_in_every_direction_of_the_gradient():
    weights = torch.nn.Parameter(torch.zeros(3, 2, 2))
    weights.grad = (torch.eye(3, 4) * torch.tensor([[1], [-0.1], [0.02]])).reshape(3, 2, 2)
    Muon([weights], [weights], False, lr=1).step()
    expected = torch.eye(3, 4) * torch.tensor([[-1], [1], [-1]]) * 0.2 * 4**0.5
    torch.testing.assert_close(weights.detach().flatten(1), expected, rtol=0.35, atol=1e-6)


def test_two_ranks_share_an_epoch_in_batches_that_can_all_be_aligned():
    design = Design("classic", "vertical", DESIGN.alphabet)  # the fewest frames
    feeds = [Feed(design, None, GENERATOR, 70, True, 2, 2, 0, rank, 2) for rank in (0, 1)]
    texts = []
    for batch in (b for feed in feeds for group in (2, 3) for b in feed[group]):
        for classes in np.split(batch["targets"], batch["lengths"].cumsum()[:-1]):
            texts.append("".join(design.alphabet[number - 1] for number in classes))
            assert frames_needed(texts[-1]) <= design.frames(batch["lines"].shape[2])
    assert sorted(texts) == sorted(GENERATOR.sample(index)[1] for index in range(70, 140))


def test_the_score_counts_edits_over_all_characters():
    samples = [("a", "sitting", "kitten"), ("b", "same", "same")]
    score = score_lines(lambda lines: [Read(line, 1.0) for line in lines], samples)
    assert (score.cer, score.exact_match) == (3 / 10, 1 / 2)
    assert set(score.confusions) == {
        Confusion("k", "s", 1),
        Confusion("e", "i", 1),
        Confusion("", "g", 1),
    }


def test_the_rate_follows_its_steps_or_one_cycle():
    stepped = Optimisation.resolve("sgd", 1.0, None, None, 2, 0.5)
    assert [stepped.rate(step, 10, 5) for step in (0, 19, 20, 49)] == [1, 1, 0.5, 0.25]
    cycle = Optimisation.resolve("adamw", 1.0, None, None, None, None)
    assert [cycle.rate(step, 10, 10) for step in (0, 9, 55)] == pytest.approx([0.1, 1, 0.5])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Optimisation.resolve("adadelta", None, 0.9, None, None, None), "no --momentum"),
        (lambda: Optimisation.resolve("sgd", None, None, None, None, 0.5), "needs --lr-step-size"),
        (lambda: Launch.resolve(None, "gloo", None, None, {}), "need --world-size 2"),
        (lambda: Launch.resolve(None, None, None, 0, {}), "needs torchrun"),
        (lambda: Launch.resolve(4, None, None, 0, {"RANK": "0", "WORLD_SIZE": "2"}), "started 2"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        make()
