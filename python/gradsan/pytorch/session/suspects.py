"""What a search for a cause can intervene on in some graphs, as plain data, the likeliest first."""

from collections.abc import Iterator, Sequence

from torch import fx

from gradsan.core.graph import Flag, Kind, Site
from gradsan.core.native import Entry
from gradsan.pytorch.backend.pin import key_of
from gradsan.pytorch.backend.uncompiled import selector_of
from gradsan.pytorch.checks.blame import BLANK_CAUSE, cause_of_hazard, site_entry
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.internals.graphs import is_functional_transform
from gradsan.pytorch.internals.operators import HigherOrderOperator


def suspects_of(graphs: Sequence[Recording]) -> Entry:
    """`pins` and `operators` list the fields of a gs_intervention. `construct` is the site of the
    first thing that Dynamo captured whole, which is what it most often gets wrong."""
    nodes = (node for graph in graphs for node in graph.program.graph.nodes)
    construct = next(filter(None, map(site_of, filter(_is_construct, nodes))), None)
    return {
        "pins": _pins(graphs),
        "operators": _operators(graphs),
        "construct": construct and site_entry(construct),
    }


def _is_construct(node: fx.Node) -> bool:
    """A higher-order operator, or the machinery of torch.func."""
    return isinstance(node.target, HigherOrderOperator) or is_functional_transform(node)


def _pins(graphs: Sequence[Recording]) -> list[Entry]:
    """Those of the hazards with the largest error first, and otherwise the latest first."""
    ranked = []
    for graph in graphs:
        if graph.joint is not None:
            errors = {hazard["node"]: hazard.get("error") or 0 for hazard in graph.hazards.values()}
            for node in (graph.joint.nodes[index] for index in graph.joint.analysis.pins()):
                ranked.append(((-errors.get(node.name, -1), -node.index), graph, graph.joint, node))
    chosen = {key_of(one[-1]): one[1:] for one in sorted(ranked, key=lambda one: one[0])}
    return [
        {"site": node.site, "pin": key, "cause": _pinned_hazard(graph, joint, node)}
        for key, (graph, joint, node) in chosen.items()
    ]


def _kernels(graph: Recording, *names: str) -> Entry:
    return {"kernels": sorted({one for name in names for one in graph.kernels.get(name, ())})}


def _pinned_hazard(graph: Recording, joint: Joint, pinned: Node) -> Entry:
    """The hazard that this pin removes."""
    key, forward = key_of(pinned), (node for node in joint.nodes if node.flags & Flag.IN_FORWARD)
    index = max((node.index for node in forward if key_of(node) == key), default=pinned.index)
    pairs = list(zip(joint.analysis.hazards, joint.analysis.descriptions, strict=True))
    own = [entry for hazard, entry in pairs if index in (hazard.node, hazard.forward)]
    later = [
        entry for hazard, entry in pairs if hazard.node > index and entry["mechanism"] == "tie-mask"
    ]
    found = own or later
    cause = cause_of_hazard(found[0]) if found else BLANK_CAUSE | site_entry(pinned.site)
    cause |= {"mechanism": cause["mechanism"] or "split-rounding", "stage": "inductor-codegen"}
    return cause | _kernels(graph, joint.nodes[index].name)


def _suspect_nodes(graph: Recording) -> list[Node]:
    return [graph.joint.nodes[index] for index in graph.suspects] if graph.joint else []


def _operators(graphs: Sequence[Recording]) -> list[Entry]:
    """By how suspect their line is; on one line, the namesakes of its likeliest suspect first."""
    ranked = []
    for graph in graphs:
        lines: dict[tuple[str, int], tuple[int, str]] = {}
        for rank, suspect in enumerate(_suspect_nodes(graph)):
            if suspect.site is not None:
                lines.setdefault(suspect.site[:2], (rank, suspect.op))
        for node in graph.program.graph.nodes:
            selector, site = selector_of(node), site_of(node)
            if selector is not None and site is not None:
                rank, op = lines.get(site[:2], (len(graph.suspects) + len(lines) + 1000, ""))
                namesake = selector.rpartition(":")[2].strip("_") in op
                ranked.append(((rank, not namesake), selector, graph, site))
    chosen = {one[1]: one[2:] for one in sorted(ranked, key=lambda one: one[0])}
    return [
        {
            "site": site,
            "selector": selector,
            "cause": BLANK_CAUSE | site_entry(site) | _nodes_at(graph, site),
            "hazards": list(_hazards_through(graph, site)),
        }
        for selector, (graph, site) in chosen.items()
    ]


def _hazards_through(graph: Recording, site: Site) -> Iterator[Entry]:
    for hazard in graph.joint.analysis.descriptions if graph.joint else ():
        if site[:2] in [(step["file"], step["line"]) for step in hazard["path"]]:
            cause = cause_of_hazard(hazard) | _kernels(graph, hazard["node"])
            yield {"notable": hazard["notable"], "cause": cause}


def _nodes_at(graph: Recording, site: Site) -> Entry:
    """The line's likeliest operator in each pass, and the kernels that hold them."""
    if graph.joint is None:
        return {}
    ranked = [*_suspect_nodes(graph), *graph.joint.nodes]
    nodes = [n for n in ranked if n.site and n.site[:2] == site[:2] and n.kind > Kind.ITEM]
    path, names = [], []
    for side, flag in (("forward", Flag.IN_FORWARD), ("backward", Flag.IN_BACKWARD)):
        if node := next((node for node in nodes if node.flags & flag), None):
            role = "computes it" if side == "forward" else "differentiates it"
            dtype = node.dtype and str(node.dtype).removeprefix("torch.")
            path.append(
                {"pass": side, "op": node.op, "dtype": dtype, "role": role} | site_entry(node.site)
            )
            names.append(node.name)
    return {"path": path} | _kernels(graph, *names)
