"""The Flax part of `benchmarks/mutants.py`. Alone: `python benchmarks/flax_mutants.py [TEXT]`.

Four ports must match their PyTorch twins with no name map, in training and in inference. Each
planted fault must be blamed on exactly its layers, with its line and its setting. TEXT picks some.
"""

import linecache
import sys
import tempfile
from pathlib import Path

from mutation.flax_ports.catalogue import HERE, MUTANTS, TWINS, Mutant

import samerun


def compare(port: str, file: Path, **options: str) -> samerun.CompareResult:
    twin, function, given = TWINS[port]
    shape = {"input_shape": given} if isinstance(given, tuple) else {"inputs": given}
    return samerun.compare(f"{twin}:{function}", f"{file}:build", threads=1, **shape, **options)


def is_blamed_rightly(mutant: Mutant, folder: Path) -> tuple[bool, str]:
    parity = compare(mutant.port, mutant.write(folder)).parity
    linecache.clearcache()
    places = [(fault.source or ":0").rpartition(":") for fault in parity.faults]
    is_right = (
        {fault.layer for fault in parity.faults} == set(mutant.layers)
        and all(mutant.line in linecache.getline(file, int(line)) for file, _, line in places)
        and all(f.cured and mutant.setting in f.settings for f in parity.faults if mutant.setting)
    )
    return is_right, parity.reason


def main(only: str = "") -> bool:
    rows = []
    for port in (port for port in TWINS if only in port):
        for mode in ("train", "infer"):
            parity = compare(port, HERE / f"{port}.py", mode=mode).parity
            rows.append(parity.verdict == "match")
            print(f"{parity.verdict:9}{port}, {mode}: {parity.reason}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in MUTANTS if only in name):
            is_right, reason = is_blamed_rightly(MUTANTS[name], Path(folder))
            rows.append(is_right)
            print(f"{'right' if is_right else 'WRONG':9}{name}: {reason}", flush=True)
    print(f"Flax: {sum(rows)} of {len(rows)} right")
    return all(rows)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:2]))
