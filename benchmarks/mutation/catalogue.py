"""Draws the benchmark's ports, and finds one by its id.

To debug one pair, from the folder `benchmarks`:

    from mutation.catalogue import pair
    reference, candidate, inputs = pair("gpt/settings/blocks.0.mlp.act/approximate/none")
"""

import random
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

from mutation.architecture import Architecture, architectures
from mutation.faults import buffers, settings, source
from mutation.port import Pair, Port
from mutation.rewrites import edits, general

# How many mutants each architecture gets of a family. Some will not run, or will not differ.
DRAWS = {source.mutants: 38, settings.mutants: 18, buffers.mutants: 6}


def ports(architecture: Architecture) -> list[Port]:
    """List the ports to run. The draw depends on no result, so ids are the same on any machine."""
    drawn = [
        port for mutants, count in DRAWS.items() for port in _draw(mutants(architecture), count)
    ]
    return sorted(drawn + _rewrites(architecture), key=lambda port: port.id)


def find(port_id: str) -> Port:
    """Find any port that the operators can make, drawn or not."""
    for architecture in architectures(held_out=False) + architectures(held_out=True):
        if port_id.startswith(f"{architecture.name}/"):
            every = [port for mutants in DRAWS for port in mutants(architecture)]
            for port in every + _rewrites(architecture):
                if port.id == port_id:
                    return port
    raise LookupError(f"No port is called {port_id!r}. `mutants.py --list` prints the ids.")


def pair(port_id: str) -> Pair:
    return find(port_id).pair()


def _rewrites(architecture: Architecture) -> list[Port]:
    return [*general.rewrites(architecture), *edits.rewrites(architecture)]


def _draw(mutants: Iterable[Port], count: int) -> list[Port]:
    """Take from each operator in turn, so that those with many sites do not crowd out the rest."""
    by_operator = defaultdict(list)
    for port in sorted(mutants, key=lambda port: random.Random(port.id).random()):
        by_operator[port.operator].append(port)
    return [port for turn in zip_longest(*by_operator.values()) for port in turn if port][:count]
