"""How many faulty ports does `compare` catch and locate? `python benchmarks/mutants.py`.

It mutates small models, establishes without samerun which mutants really differ, and scores
`samerun.compare` beside `torch.testing.assert_close`. Harmless rewrites count the false alarms.
The exit code is 1 if under 98% are caught, under 95% are blamed exactly, or a rewrite fails.
A whole run ends with the Flax ports of flax_mutants.py.
"""

import argparse
import sys

import flax_mutants
import torch
from mutation import report
from mutation.architecture import architectures
from mutation.catalogue import ports
from mutation.detectors import ask_assert_close, ask_samerun
from mutation.oracle import examine
from mutation.port import Port
from mutation.scores import Outcome, score_samerun, status


def run(port: Port, with_samerun: bool) -> Outcome:
    finding = examine(port)
    if status(port, finding) not in ("differs", "harmless"):
        return Outcome(port, finding)
    answer = ask_samerun(port) if with_samerun else None
    return Outcome(port, finding, ask_assert_close(port), answer)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="run the ids that hold it")
    parser.add_argument("--held-out", action="store_true", help="run the held-out models instead")
    parser.add_argument("--list", action="store_true", help="list every port, without samerun")
    options = parser.parse_args()
    with_samerun = not options.list
    torch.set_num_threads(1)  # the models are tiny, and sums keep their order

    outcomes = []
    for architecture in architectures(options.held_out):
        if chosen := [port for port in ports(architecture) if options.only in port.id]:
            print(f"{architecture.name}: {len(chosen)} ports", file=sys.stderr)
            outcomes += [run(port, with_samerun) for port in chosen]
    if not outcomes:
        parser.error(f"No id holds {options.only!r}. --list prints the ids.")

    if options.list:
        report.print_ports(outcomes)
    report.print_tables(outcomes, with_samerun)
    report.print_summary(outcomes, with_samerun)
    report.print_mistakes(outcomes)
    valid = all(status(each.port, each.finding) != "invalid" for each in outcomes)
    is_whole = with_samerun and not (options.only or options.held_out)
    valid &= flax_mutants.main() if is_whole else True
    return valid and score_samerun(outcomes).meets_targets


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
