"""The mutants as people ship them: `python benchmarks/shipped.py`.

It takes the ports of mutants.py that differ in inference, and the harmless rewrites. Each is
compared with its float32 reference as an ONNX file, as that file without names, as a program of
`torch.export`, and in bfloat16. The peers' default checks get the same files. The exit code is 1 if
on ONNX under 95% are caught, under 90% are blamed rightly, or a rewrite fails.
"""

import argparse
import logging
import os
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime is imported

import torch
from mutation import exports, oracle, peers
from mutation.architecture import architectures
from mutation.catalogue import ports
from mutation.detectors import Answer, ask_samerun
from mutation.port import Port
from mutation.scores import mistake, score, status

MIN_CAUGHT, MIN_BLAMED = 0.95, 0.90


def as_program(port: Port, path: Path) -> Answer:
    captured = exports.program(oracle.with_reference_weights(port), port.architecture.inputs())
    torch.export.save(captured, file := path.with_suffix(".pt2"))
    return ask_samerun(port, file)


DETECTORS: dict[str, Callable[[Port, Path], Answer]] = {
    "onnx": ask_samerun,
    "nameless": lambda port, path: ask_samerun(port, exports.without_names(path)),
    "torch-export": as_program,
    "bfloat16": lambda port, _: ask_samerun(port, candidate_dtype="bfloat16", mode="infer"),
    "polygraphy": peers.ask_polygraphy,
    "torch.onnx.verification": peers.ask_verification,
}


def scored_file(port: Port, folder: Path) -> Path | str:
    """Return the port's file, or why the port is not scored."""
    finding = oracle.examine(port, infers_only=True)
    if (state := status(port, finding)) not in ("differs", "harmless"):
        return "do not differ in inference" if state == "equal" else "cannot run"
    if not (path := exports.exported(port, folder)):
        return "cannot be exported"
    if finding.place == "size" and not exports.differs_in_size(port, path):
        return "lose their fault in the export"
    return path


def report(name: str, answers: list[tuple[Port, Answer]]) -> bool:
    """A fused node is blamed rightly if the true layer is among those that it names."""
    found = score(answers)
    first = score([(port, replace(answer, fused=frozenset())) for port, answer in answers])
    print(
        f"{name:24} caught {found.caught} of {found.differing}, blamed rightly {found.blamed} "
        f"({first.blamed} as the first name), failed {found.failed} of {found.rewrites} rewrites"
    )
    return (
        found.caught >= MIN_CAUGHT * found.differing
        and found.blamed >= MIN_BLAMED * found.differing
        and not found.failed
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="run the ids that hold it")
    parser.add_argument("--held-out", action="store_true", help="run the held-out models instead")
    parser.add_argument("--ask", nargs="*", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--files", type=Path, help="a folder that keeps the exports for next time")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    answers, left_out = defaultdict(list), defaultdict(int)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.files or Path(scratch)).mkdir(exist_ok=True)
        for architecture in architectures(options.held_out):
            for port in (port for port in ports(architecture) if options.only in port.id):
                if isinstance(path := scored_file(port, folder), str):
                    left_out[path] += 1
                    continue
                for name in options.ask:
                    answers[name].append((port, answer := DETECTORS[name](port, path)))
                    if (kind := mistake(port, answer)) and not answer.is_a_peers:
                        reason = " ".join(answer.reason.split())[:400]
                        print(
                            f"{name}, {kind}: {port.id} | {port.description} | {reason}", flush=True
                        )
    print("Not scored:", ", ".join(f"{count} {why}" for why, count in left_out.items()))
    met = {name: report(name, found) for name, found in answers.items()}
    return met.get("onnx", True)


if __name__ == "__main__":
    sys.exit(not main())
