"""Resolves the options of the CRNN's recipes, and finds where a training starts."""

import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

from ...backends.config import Options, default_threads
from ...backends.registry import BACKENDS
from ...core import defaults
from ...core.errors import InputError
from ...core.files import Locate
from ...runs.context import RunContext
from ...tracking.lookup import find_run, with_whole_id
from ...tracking.models import download
from .alphabet import read_alphabet, read_words
from .config import BEST, LAST, EvalConfig, Optimisation, StartingWeights, TrainConfig, epoch_file
from .export import ExportConfig
from .fonts import fonts_at, shipped_fonts, useful_fonts
from .labels import read_labels
from .launch import Launch
from .registration import fetch_weights
from .samerun_crnn.stored import BadWeights, read_header

# They say where that run began, or what started its ranks.
_NOT_INHERITED = ("resume", "weights", "init_epoch", "dist_url", "dist_backend", "alphabet")
# What `auto` meant before there was a --framing. A rerun of a run of that time gets these.
_FORMERLY = {"framing": "whole", "text_order": "visual", "optimizer": "adamw"}


def train_config(context: RunContext, options: Options) -> TrainConfig:
    if options["register"] and not re.fullmatch(r"\w[\w .-]{0,200}", options["register"]):
        raise InputError("--register takes a name of letters, digits, spaces, `.`, `_` and `-`.")
    locate, samples, lengths = context.locate, options["samples"], options["lengths"]
    launch = Launch.resolve(
        *(options[name] for name in ("world_size", "dist_backend", "dist_url", "local_rank"))
    )
    if launch.rank is not None:  # so that a rerun or a resume starts as many ranks by itself
        context.settings |= {"world_size": str(launch.world_size), "dist_url": "auto"}
    start = find_start(context, options)
    is_classic = options["arch"] == "classic" or (start and start.epoch and not start.best)
    if context.handover and "framing" not in context.handover.options:
        former = _FORMERLY | ({"optimizer": "adadelta"} if is_classic else {})
        options = {**options, **{name: options[name] or text for name, text in former.items()}}
        context.settings |= {name: options[name] for name in former}
    is_tuned = start and not start.epoch
    usual = "adadelta" if is_classic else "adamw" if is_tuned else "muon"
    optimizer = options["optimizer"] or (_stored_optimizer(start) or usual)
    rates = (options[field.name] for field in fields(Optimisation)[1:])
    optimisation = Optimisation.resolve(optimizer, *rates)
    if samples is None:
        generates = options["fonts"] or options["corpus"] or not options["data"]
        with_muon, with_others = defaults.GENERATED_LINES_WITH_MUON, defaults.GENERATED_LINES
        samples = (with_muon if optimizer == "muon" else with_others) if generates else 0
    if not (samples or options["data"]):
        raise InputError("There is nothing to train on. Give --data, or more --samples than 0.")
    if len(lengths) > 2:
        raise InputError("--lengths takes the fewest and the most characters, such as 3,8.")
    places = _listed_paths(locate, options["fonts"], "--fonts", "auto") or [None]
    fonts = [font for place in places for font in (fonts_at(place) if place else shipped_fonts())]
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], locate)
    if samples:
        useful_fonts(fonts, alphabet or "", options["skip_undrawn"])
    # A thread that must share its core with a loader holds all the others up.
    threads = options["threads"] or max(
        1, default_threads() - options["workers"] * launch.local_size
    )
    kept = None if context.handover else options["output_dir"]
    return TrainConfig.of(
        options,
        alphabet=alphabet,
        image_root=(root := _image_root(locate, options["image_root"])),
        data=_labelled_paths(locate, options["data"], "--data", root),
        val_data=_labelled_paths(locate, options["val_data"], "--val-data", root),
        samples=samples,
        fonts=fonts,
        corpus=_listed_paths(locate, options["corpus"], "--corpus"),
        lengths=(min(lengths), max(lengths)),
        optimisation=optimisation,
        launch=launch,
        output_dir=context.output_folder(kept, "--output-dir") if kept else None,
        threads=threads,
        start=start,
        settings=context.settings | {"threads": str(threads), "optimizer": optimizer},
    )


def eval_config(context: RunContext, options: Options) -> EvalConfig:
    root = _image_root(context.locate, options["image_root"])
    if not (data := _labelled_paths(context.locate, options["data"], "--data", root)):
        raise InputError("Give the lines to score as --data: a label file or a folder.")
    settled = {
        "data": data,
        "image_root": root,
        "words": read_words(options["words"], context.locate),
    }
    return EvalConfig.of(options, **settled, **_stored_model(context, options))


def export_config(context: RunContext, options: Options) -> ExportConfig:
    if missing := BACKENDS["onnxruntime"].missing:
        raise InputError(missing)
    if not options["output"].lower().endswith(".onnx") or options["device"] == "cuda":
        raise InputError("--output takes a FILE.onnx, which is written and checked on the CPU.")
    output = None if context.handover else context.output_file(options["output"], "--output")
    return ExportConfig.of(options, output=output, **_stored_model(context, options))


def _stored_model(context: RunContext, options: Options) -> dict[str, Any]:
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], context.locate)
    model = _pinned(context, options, "model")
    return {"model": model, "alphabet": alphabet, "weights": fetch_weights(context, model)}


def _stored_optimizer(start: StartingWeights | None) -> str | None:
    """Return the one whose state is in a checkpoint of ours that a training goes on from."""
    return _training_of(start.path)["optimizer"] if start and start.best else None


def _image_root(locate: Locate, name: str | None) -> Path | None:
    if name and not os.path.isdir(locate(name)):
        raise InputError(f"--image-root: {name} is no folder.")
    return locate(name).absolute() if name else None


def _pinned(context: RunContext, options: Options, name: str) -> str:
    """Store an option's `runs:/` URI with the whole id: a name may come to mean another run."""
    text = context.settings[name] = with_whole_id(context.store, options[name])
    return text


def _listed_paths(
    locate: Locate, text: str | None, option: str, word: str = ""
) -> list[Path | None]:
    """Find each of `a,b`, unless the whole is a path. `word` among them becomes None."""
    is_whole = text and os.path.exists(locate(text))
    names = [text or ""] if is_whole else [name.strip() for name in (text or "").split(",")]
    paths = [None if name.lower() == word else locate(name).absolute() for name in names if name]
    if missing := [path for path in paths if path and not os.path.exists(path)]:
        raise InputError(f"{option}: {missing[0]} does not exist.")
    return paths


def _labelled_paths(locate: Locate, text: str | None, option: str, root: Path | None) -> list[Path]:
    """Return the paths, each of which holds labels in a known format."""
    paths = list(filter(None, _listed_paths(locate, text, option)))
    for path in paths:
        read_labels(path, root)
    return paths


def resumed(context: RunContext, named: str) -> tuple[StartingWeights, dict[str, str]]:
    """Fetch a run's checkpoints. Return them, and the settings that its sequel inherits."""
    store, folder = context.store, context.scratch_folder()
    run_id = context.settings["resume"] = find_run(store, named)
    try:
        last, best = (
            download(f"runs:/{run_id}/checkpoints/{n}", store, folder) for n in (LAST, BEST)
        )
    except InputError:
        raise InputError(
            f"The store {store} has no checkpoint of the run {run_id}. Give a run of train-crnn "
            "that finished at least one epoch."
        ) from None
    training = _training_of(last)
    inherited = {k: v for k, v in training["settings"].items() if k not in _NOT_INHERITED}
    return StartingWeights(last, training["epoch"], best, run_id), inherited


def find_start(context: RunContext, options: Options) -> StartingWeights | None:
    """The option `resume` holds what `resumed` has found."""
    start, epoch, weights = (options[name] for name in ("resume", "init_epoch", "weights"))
    if start and (epoch or weights):
        raise InputError("--resume brings its own weights and epoch. Leave the other option out.")
    if epoch:  # the same command as before, so --weights has done its part
        start = _from_folder(context.locate, options["output_dir"], options["direction"], epoch)
    elif not start:
        return (
            StartingWeights(fetch_weights(context, _pinned(context, options, "weights")))
            if weights
            else None
        )
    if (start.epoch or 0) + (start.best is None) > options["epochs"]:
        raise InputError(f"The checkpoint is of epoch {start.epoch}. Raise --epochs.")
    return cast(StartingWeights, start)


def _from_folder(
    locate: Locate, folder: str | None, direction: str | None, epoch: int
) -> StartingWeights:
    if folder is None:
        raise InputError("--init-epoch needs the --output-dir that holds the checkpoints.")
    directions = [direction] if direction else ["horizontal", "vertical"]
    names = [
        (d, epoch_file(Path(folder), d, epoch, s))
        for d in directions
        for s in (".safetensors", ".pth")
    ]
    for way, name in names:
        if not (path := locate(str(name)).absolute()).is_file():
            continue
        if path.suffix == ".pth":
            return StartingWeights(path, epoch)
        best = epoch_file(Path(folder), way, _training_of(path)["best_epoch"])
        if not (found := locate(str(best)).absolute()).is_file():
            raise InputError(f"--init-epoch also needs {best}, the best until then.")
        return StartingWeights(path, epoch, found)
    raise InputError(f"--init-epoch {epoch} needs {names[0][1]}, or a .pth of that name.")


def _training_of(path: Path) -> dict[str, Any]:
    try:
        training = read_header(path)[1]
    except BadWeights as error:
        raise InputError(f"The checkpoint {path.name} {error}.") from error
    if not training:
        raise InputError(f"{path.name} holds weights alone. Give it as --weights.")
    return training
