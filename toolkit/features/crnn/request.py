"""Resolves the options of the CRNN's recipes into their configs."""

import os
import re
from dataclasses import fields
from pathlib import Path

from ...backends.config import Options, default_threads
from ...core import defaults
from ...core.errors import InputError
from ...core.files import Locate
from ...runs.context import RunContext
from .alphabet import read_alphabet
from .config import EvalConfig, TrainConfig
from .fonts import fonts_at, shipped_fonts, useful_fonts
from .labels import read_labels
from .launch import Launch
from .optimisation import Optimisation
from .registration import fetch_weights
from .start import find_start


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
    optimizer = options["optimizer"] or ("adadelta" if is_classic else "adamw")
    rates = (options[field.name] for field in fields(Optimisation)[1:])
    optimisation = Optimisation.resolve(optimizer, *rates)
    if samples is None:
        generates = options["fonts"] or options["corpus"] or not options["data"]
        samples = defaults.GENERATED_LINES if generates else 0
    if not (samples or options["data"]):
        raise InputError("There is nothing to train on. Give --data, or more --samples than 0.")
    if len(lengths) > 2:
        raise InputError("--lengths takes the fewest and the most characters, such as 3,8.")
    places = _listed_paths(locate, options["fonts"], "--fonts", "auto") or [None]
    fonts = [font for place in places for font in (fonts_at(place) if place else shipped_fonts())]
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], locate)
    if samples:
        useful_fonts(fonts, alphabet or "")
    # A thread that must share its core with a loader holds all the others up.
    threads = options["threads"] or max(
        1, default_threads() - options["workers"] * launch.local_size
    )
    kept = None if context.handover else options["output_dir"]
    return TrainConfig.of(
        options,
        alphabet=alphabet,
        data=_labelled_paths(locate, options["data"], "--data"),
        val_data=_labelled_paths(locate, options["val_data"], "--val-data"),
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
    if not (data := _labelled_paths(context.locate, options["data"], "--data")):
        raise InputError("Give the lines to score as --data: a label file or a folder.")
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], context.locate)
    weights = fetch_weights(context, options["model"])
    return EvalConfig.of(options, data=data, alphabet=alphabet, weights=weights)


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


def _labelled_paths(locate: Locate, text: str | None, option: str) -> list[Path]:
    """Return the paths, each of which holds labels in a known format."""
    paths = list(filter(None, _listed_paths(locate, text, option)))
    for path in paths:
        read_labels(path)
    return paths
