"""The checks of the CRNN's worker. Its job needs a store, so they drive the worker themselves."""

from pathlib import Path

from .rig import check, expect

_NEEDS = "fontTools", "matplotlib", "PIL", "safetensors", "scipy"  # matplotlib for its fonts


def _spec():
    from toolkit.backends.proxy import WorkerSpec
    from toolkit.backends.registry import BACKENDS

    return WorkerSpec("crnn", BACKENDS["torch"], 1, 240)


def _lines(alphabet):
    from toolkit.features.crnn.fonts import shipped_fonts
    from toolkit.features.crnn.generator import Generator

    return Generator(alphabet, "horizontal", [str(shipped_fonts()[0])], [], [2, 4], "none", 0)


def _trained(workers, steps, amp):
    """Return the recogniser, and the progress of the first and the second half of its steps."""
    from toolkit.features.crnn.config import Optimisation
    from toolkit.features.crnn.feed import Feed
    from toolkit.features.crnn.recogniser import Recogniser
    from toolkit.features.crnn.samerun_crnn.lines import Design

    recogniser, design = Recogniser(workers), Design("compact", "horizontal", "0123", "ink")
    recogniser.build(design)
    feed = Feed(design, None, _lines(design.alphabet), 8 * steps, False, 8, epochs=1, seed=0)
    muon = Optimisation.resolve("muon", *[None] * 5)
    recogniser.first.prepare(feed, muon, first_epoch=0, loaders=0, amp=amp, sync_bn=False)
    return recogniser, [recogniser.first.train(steps // 2) for _ in range(2)]


def _share_read(recogniser, alphabet):
    samples = [_lines(alphabet).sample(index, "validation") for index in range(20)]
    answers = recogniser.first.read([recogniser.design.prepare(image) for image, _ in samples])
    right = [answer.text == text for answer, (_, text) in zip(answers, samples, strict=True)]
    return sum(right) / len(right)


@check(*_NEEDS)
def crnn_training(rig):
    """With AMP and Muon it learns, and twice gives the same weights.

    Most CPUs only emulate bfloat16, so there it takes a few steps, and learns nothing yet.
    """
    steps, digests = 300 if rig.device == "cuda" else 2, []
    for _ in range(2):
        with rig.pool.running([_spec()], rig.device) as workers:
            recogniser, halves = _trained(workers, steps, amp=True)
            recogniser.first.save(rig.folder / "last.safetensors", {"epoch": 1})
            digests.append(recogniser.first.digest())
            share = _share_read(recogniser, "0123")
    expect("whether the loss fell", halves[1].loss < halves[0].loss, True)
    expect(f"whether {share:.0%} of the lines is enough", share >= 0.9 or steps == 2, True)
    expect("the second training's digest", digests[1], digests[0])
    return {"steps": steps, "losses": [half.loss for half in halves], "exact_match": share}


@check(*_NEEDS)
def crnn_reading(rig):
    from toolkit.features import crnn
    from toolkit.features.crnn.recogniser import Recogniser

    with rig.pool.running([_spec()], rig.device) as workers:
        (recogniser := Recogniser(workers)).load(
            Path(crnn.__file__).with_name("builtin.safetensors")
        )
        share = _share_read(recogniser, "23456789")
    expect(f"whether {share:.0%} of the lines is enough", share >= 0.9, True)
    return {"exact_match": share}


@check(*_NEEDS, is_slow=True)
def crnn_as_a_rank(rig):
    """A group of one rank goes through NCCL and DDP, and needs one GPU only."""
    from toolkit.backends.ranks import running_ranks

    with running_ranks(rig.pool, _spec(), rig.device, world_size=1) as workers:
        recogniser, halves = _trained(workers, 20, amp=False)
        digest = recogniser.first.digest()
    expect("whether the loss fell", halves[1].loss < halves[0].loss, True)
    return {"losses": [half.loss for half in halves], "weights_sha256": digest}
