"""Looks into a candidate that can only infer: a graph is cut, and a quantised model replayed."""

import math
from collections.abc import Collection
from dataclasses import replace

from ...worker.protocols import Graph, Inspectable, Ran, Scene
from .. import blame
from ..graph.inquiry import Answer, Inquiry, output_boundaries
from ..graph.names import layers_of, with_matrices
from ..graph.rounding import Rounding
from ..graph.twins import Twins
from ..graph.wiring import Failed, Wiring
from ..pair import pair_up
from ..pairing import Pairing
from ..search import Search
from ..verdict import LayerError
from .sides import Sides


def layers_obstacle(sides: Sides) -> str | None:
    """Say why no layers can be tested."""
    reference, candidate = sides.workers
    if not reference.can(Inspectable):
        return f"{reference.spec.backend.name} as the reference has no modules to name"
    if not (candidate.can(Graph) or candidate.can(Inspectable)):
        return f"{candidate.spec.backend.name} cannot be looked into"
    return None


def ask_layers(
    sides: Sides, scene: Scene, ours: Ran, known: Collection[str | None], level: str | None = None
) -> Answer | None:
    """Return None if this level shows none, or the scene is too large. `known` ones are wrong."""
    if layers_obstacle(sides):
        return None
    if not sides.workers[1].can(Graph):
        return _replayed(sides, scene)
    level = level or sides.workers[1].graph.levels()[0]
    answer = _cut(sides, scene, ours, level, [])
    sought = answer.faults if answer else []
    # A layer's own code may have many lines. Cutting after each operator singles one out.
    inside = [f.layer or "" for f in sought if f.layer not in known and not f.layers]
    if answer and inside and (finer := _cut(sides, scene, ours, level, inside)):
        sharper = {(f.layer, math.isinf(f.error)): f for f in finer.faults if not f.layers}
        answer.faults = [sharper.get((f.layer, math.isinf(f.error)), f) for f in sought]
    return answer


def _cut(sides: Sides, scene: Scene, ours: Ran, level: str, inside: list[str]) -> Answer | None:
    graph = sides.workers[1].graph
    if not (boundaries := sides.workers[0].inspectable.trace(scene, inside)):
        return None
    sizes = sorted({boundary.values.size for boundary in boundaries})
    if not (opened := graph.open_graph(level, scene.inputs, sizes)):
        return None
    wiring = Wiring(graph.run_node, opened, Twins(boundaries, sides.rule.coarse))
    has_failed = any(isinstance(value, Failed) for value in wiring.values.values())
    if has_failed and not graph.run_level(level, scene).failure:
        return None  # a node cannot run alone, as when its value is no array
    noise = sides.boundary_noise(scene, inside, boundaries)
    inquiry = Inquiry(Rounding(wiring, sides.rule, noise, sides.is_steady), sides.layouts[0])
    outputs = output_boundaries(wiring, ours.outputs, opened.outputs)
    return inquiry.answer(outputs, f"in the graph {scene.name}".strip(), by_scope=not inside)


def _replayed(sides: Sides, scene: Scene) -> Answer:
    ours, theirs = sides.layouts
    twins = zip(layers_of(theirs.layers, ours.layers), theirs.layers, strict=True)
    layers = {layer: own for layer, own in twins if layer and f".{own}".endswith(f".{layer}")}
    pair = pair_up(sides.workers, sides.layouts, Pairing([], {"": "", **layers}))
    search = Search(pair, replace(scene, name=f"in {sides.dtype} {scene.name}".strip()), sides.rule)
    search.plan(scene)
    search.forward(differs=False, known=())
    fused = {run[-1]: run for run in search.fused}
    faults = [
        replace(
            fault,
            layer=fused.get(layer, [layer])[0],
            layers=fused.get(layer, ()),
            source=fault.source or pair.inspected[0].source_of(layer, None),
        )
        for fault, _ in blame.first_faults(pair, [search], 0)
        if (layer := fault.layer) is not None
    ]
    errors = [
        LayerError(fused.get(one.layer, [one.layer])[0], one.error)
        for one in blame.layer_errors([search])
    ]
    weighted = [one for one in errors if one.layer in with_matrices(ours)]
    return Answer(faults, errors, weighted, search.is_complete, search.values)
