"""The numbers and structures that the Python bindings copy from the C headers agree with them."""

import ctypes
import os
import re
import shlex
import subprocess

import pytest
from conftest import ROOT

from gradsan import _graph, _judge, _native, _stats

HEADERS = ("graph/suspects.h", "judge/headroom.h", "judge/trial.h", "stats/stats.h")
STRUCTURES = {
    "gs_site": _graph._Site,
    "gs_node": _graph._Node,
    "gs_anchor": _graph._Anchor,
    "gs_hazard": _graph.Hazard,
    "gs_analysis": _graph._Analysis,
    "gs_exposure": _judge.Exposure,
    "gs_probe": _judge.Probe,
    "gs_comparison": _stats.Comparison,
    "gradsan_view": _stats.View,
    "gradsan_stats": _stats.Stats,
    "gradsan_error": _native.Error,
}


def constants(mirror):
    return {name: int(getattr(mirror, name)) for name in dir(mirror) if name.isupper()}


def names_in(header, pattern):
    return set(re.findall(pattern, (ROOT / "src" / header).read_text(encoding="utf-8")))


@pytest.fixture
def compile_with_headers():
    """Has the C compiler assert that each expression has its value, and returns its complaints."""

    def run(values):
        lines = [f'#include "{header}"' for header in HEADERS]
        lines += [f'_Static_assert({c} == {value}, "{c} is not {value}");' for c, value in values]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        done = subprocess.run(
            [*compiler, "-std=c11", "-fsyntax-only", "-Iinclude", "-Isrc", "-xc", "-"],
            input="\n".join(lines) + "\n",
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        return f"{done.stderr}status {done.returncode}" if done.returncode else ""

    return run


def test_a_disagreement_is_noticed(compile_with_headers):
    assert "GS_NONE is not 0" in compile_with_headers([("GS_NONE", 0)])


def test_enumerations_are_whole_and_agree(compile_with_headers):
    kinds = {f"GS_KIND_{kind.name}": kind.value for kind in _graph.Kind}
    roles = {f"GS_ROLE_{name}": bit for name, bit in constants(_graph.Role).items()}
    in_c = names_in("graph/graph.h", r"(GS_\w+) = 1 <<")
    flags = {
        f"GS_{name}" if f"GS_{name}" in in_c else f"GS_TAG_{name}": bit
        for name, bit in constants(_graph.Flag).items()
    }
    assert set(flags) == in_c
    assert set(kinds) == names_in("graph/graph.h", r"GS_KIND_\w+")
    assert set(roles) == names_in("graph/anchors.h", r"GS_ROLE_\w+")
    assert not compile_with_headers((kinds | roles | flags).items())


def test_single_numbers_agree(compile_with_headers):
    numbers = {
        "GS_NONE": _graph.NONE,
        "GS_SPLIT_ROUNDING": _graph.SPLIT_ROUNDING,
        "GS_RIGHT": _graph._RIGHT,
        "GS_WRONG": _graph._WRONG,
        "GRADSAN_MAX_RANK": _stats.MAX_RANK,
        "GRADSAN_UNAVAILABLE": _stats.UNAVAILABLE,
    }
    numbers |= {f"GRADSAN_{v.name}": v.value for v in _judge.Verdict if v != _judge.Verdict.UNSEEN}
    numbers |= {f"GS_FLOOR_{floor.name}": floor.value for floor in _judge.Floor}
    assert not compile_with_headers(numbers.items())


def test_structures_have_the_same_layout(compile_with_headers):
    layout = []
    for name, mirror in STRUCTURES.items():
        layout.append((f"sizeof({name})", ctypes.sizeof(mirror)))
        for field, _ in mirror._fields_:
            layout.append((f"offsetof({name}, {field})", getattr(mirror, field).offset))
            layout.append((f"sizeof((({name} *)0)->{field})", getattr(mirror, field).size))
    assert not compile_with_headers(layout)
