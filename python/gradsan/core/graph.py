"""The binding to src/graph: one graph, its anchors, hazards, pins and schedules."""

import ctypes
import enum
from collections.abc import Collection, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_uint32, c_void_p
from typing import Any, NamedTuple

from gradsan.core.native import ERROR, JSON, Entry, array, encode_text, fields, function, owned

NONE = -1
SPLIT_ROUNDING = 0
_RIGHT, _WRONG = 1, 2

# In the order of `gs_kind`.
Kind = enum.IntEnum(
    "Kind",
    "INPUT CONSTANT SYMBOL RESHAPE VIEW ITEM CAST PIN POINTWISE EXP EQUALITY REDUCTION EXTREMUM "
    "SCATTER_ADD PRODUCT RANKING OPAQUE ATTENTION NATIVE SUBGRAPH RANDOM SEEDED MUTATION EFFECT",
    start=0,
)


class Flag:
    """The bits of `gs_node.flags`."""

    IN_FORWARD = 1 << 0
    IN_BACKWARD = 1 << 1
    SAVED = 1 << 2
    INPUT = 1 << 3
    SYMBOL = 1 << 4
    POINTWISE = 1 << 5
    VIEW = 1 << 6
    RANDOM = 1 << 7
    SUBGRAPH = 1 << 8
    ACCUMULATES = 1 << 9
    STORED_FORWARD = 1 << 10
    STORED_BACKWARD = 1 << 11


class Role:
    """The bits of `gs_anchor.roles`."""

    ANCHOR = 1 << 0
    DERIVED = 1 << 1
    RECOVERED = 1 << 2
    READ_UNROUNDED = 1 << 3
    TIE_MASK = 1 << 4
    IN_FLOOR = 1 << 5
    UNFILLED = 1 << 6


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    source: str | None
    module: str | None


class _Site(ctypes.Structure):
    """`gs_site`."""

    _fields_ = fields((c_char_p, "file source module"), (c_int32, "line"))


class _Node(ctypes.Structure):
    """`gs_node`."""

    _fields_ = fields(
        (c_char_p, "name op"),
        (ctypes.c_int64, "elements"),
        (c_int32, "first_input input_count dtype site origin"),
        (c_uint32, "flags"),
        (c_int, "kind"),
    )


class _Anchor(ctypes.Structure):
    """`gs_anchor`."""

    _fields_ = fields((c_uint32, "roles"), (c_int32, "recovered_from extremum"))


class Hazard(ctypes.Structure):
    """`gs_hazard`."""

    _fields_ = fields(
        (c_int, "mechanism"),
        (c_int32, "node forward backward"),
        (c_bool, "notable exponential centred"),
    )


class _Analysis(ctypes.Structure):
    """`gs_analysis`."""

    _fields_ = fields(
        (c_void_p, "graph"),
        (POINTER(_Anchor), "anchors"),
        (c_void_p, "flows"),
        (POINTER(Hazard), "hazards"),
        (c_int32, "hazard_count"),
    )


_ANALYSIS = POINTER(_Analysis)
_new = function("gs_graph_new", c_void_p)
_free = function("gs_graph_free", None, c_void_p)
_add_site = function("gs_graph_add_site", c_int32, c_void_p, POINTER(_Site), ERROR)
_add = function("gs_graph_add", c_int32, c_void_p, POINTER(_Node), c_void_p, ERROR)
_set_flags = function("gs_graph_set_flags", None, c_void_p, c_int32, c_uint32)
_classify = function("gs_classify", c_int, POINTER(_Node))
_precision = function("gs_graph_precision", c_int, c_void_p)
_analyse = function("gs_analyse", _ANALYSIS, c_void_p, ERROR)
_free_analysis = function("gs_analysis_free", None, _ANALYSIS)
_describe = function("gs_describe_hazards", JSON, _ANALYSIS, ERROR)
_plan_pins = function("gs_plan_pins", c_int32, _ANALYSIS, c_void_p)
_trace_mismatches = function("gs_trace_mismatches", None, _ANALYSIS, c_void_p)
_find_statistics = function("gs_find_statistics", None, _ANALYSIS, c_int32, c_void_p)
_rank_suspects = function("gs_rank_suspects", c_int32, _ANALYSIS, *[c_void_p] * 3, ERROR)


def _marked(marks: Any) -> set[int]:
    return {index for index, mark in enumerate(marks) if mark}


def kind_of(op: str) -> Kind:
    """What an operator is, going by its name alone."""
    return Kind(_classify(_Node(op=encode_text(op), dtype=NONE)))


class Graph:
    """A `gs_graph`. Nodes are numbered as they are added."""

    def __init__(self) -> None:
        self.handle = owned(self, _new(), _free)
        self.size = 0
        self._sites: dict[Site | None, int] = {None: NONE}

    def add(
        self,
        name: str,
        op: str,
        inputs: Sequence[int],
        *,
        dtype: int,
        elements: int,
        site: Site | None,
        origin: int,
        flags: int,
    ) -> Kind:
        """Adds a node and returns its kind."""
        if site is not None and site not in self._sites:
            texts = map(encode_text, (site.file, site.source, site.module))
            self._sites[site] = _add_site(self.handle, _Site(*texts, site.line))
        numbers = (elements, 0, len(inputs), dtype, self._sites[site], origin, flags)
        node = _Node(encode_text(name), encode_text(op), *numbers)
        _add(self.handle, node, array(c_int32, inputs))
        self.size += 1
        return Kind(_classify(node))

    def set_flags(self, node: int, flags: int) -> None:
        _set_flags(self.handle, node, flags)

    def precision(self) -> int:
        """The code of the narrowest floating dtype."""
        return int(_precision(self.handle))

    def marks(self, nodes: Collection[int] = ()) -> Any:
        """A C array of one bool for each node."""
        marks = (c_bool * self.size)()
        for node in nodes:
            marks[node] = True
        return marks


class Analysis:
    """A `gs_analysis` of a graph as it is now."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._handle = owned(self, _analyse(graph.handle), _free_analysis)
        contents = self._handle.contents
        anchors = contents.anchors[: graph.size]
        self.roles: list[int] = [anchor.roles for anchor in anchors]
        self.recovered_from: list[int] = [anchor.recovered_from for anchor in anchors]
        self.hazards: list[Hazard] = [
            Hazard.from_buffer_copy(contents.hazards[i]) for i in range(contents.hazard_count)
        ]
        self.descriptions: list[Entry] = _describe(self._handle)

    def having(self, role: int) -> set[int]:
        return {node for node, roles in enumerate(self.roles) if roles & role}

    def pins(self) -> list[int]:
        """The values to round so that both passes see the same numbers."""
        marks = self._graph.marks()
        _plan_pins(self._handle, marks)
        return sorted(_marked(marks))

    def sources_of(self, statistics: Collection[int]) -> set[int]:
        """The values that these derived statistics come from."""
        marks = self._graph.marks(statistics)
        _trace_mismatches(self._handle, marks)
        return _marked(marks)

    def statistics_of(self, value: int) -> set[int]:
        """The derived statistics that come from this value."""
        marks = self._graph.marks()
        _find_statistics(self._handle, value, marks)
        return _marked(marks) & self.having(Role.DERIVED)

    def suspects(self, wrong: Mapping[int, bool]) -> tuple[list[int], list[int]]:
        """Given which nodes were seen wrong or right: nodes to suspect, and hazards implicated."""
        outcomes = (ctypes.c_uint8 * self._graph.size)()
        for node, is_wrong in wrong.items():
            outcomes[node] = _WRONG if is_wrong else _RIGHT
        suspects, implicated = (c_int32 * self._graph.size)(), (c_bool * len(self.hazards))()
        count = _rank_suspects(self._handle, outcomes, suspects, implicated)
        return suspects[:count], sorted(_marked(implicated))
