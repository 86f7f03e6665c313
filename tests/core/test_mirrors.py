"""Every function, structure and constant that the binding copies from the C headers agrees."""

import ctypes
import enum
import importlib
import os
import pkgutil
import re
import shlex
import subprocess

import pytest
from conftest import ROOT

from gradsan import core
from gradsan.core.native import SIGNATURES

MODULES = [
    importlib.import_module(m.name) for m in pkgutil.iter_modules(core.__path__, "gradsan.core.")
]
MODULES.append(importlib.import_module("gradsan.checkpoints.binding"))
BOUND = dict(SIGNATURES)
DEFINED = [(name, item) for module in MODULES for name, item in vars(module).items()]
CLASSES = {item for _, item in DEFINED if isinstance(item, type) and "gradsan" in item.__module__}
SOURCES = {path: path.read_text() for path in [*ROOT.glob("include/*.h"), *ROOT.glob("src/*/*.h")]}
USED = [*(f"{name}(" for name in BOUND), *(f"GS_{name} =" for name, _ in DEFINED)]
HEADERS = [path for path, text in SOURCES.items() if any(name in text for name in USED)]
TEXT = re.sub(r"/\*.*?\*/", "", "".join(SOURCES.values()), flags=re.DOTALL)


def complaints(claims):
    """Has the C compiler assert each claim."""
    lines = [f'#include "{header}"' for header in HEADERS]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    flags = ["-std=c11", "-D_XOPEN_SOURCE=700", "-fsyntax-only", "-Iinclude", "-Isrc", "-xc", "-"]
    command = [*shlex.split(os.environ.get("CC", "cc")), *flags]
    done = subprocess.run(command, input="\n".join(lines), cwd=ROOT, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def same_type(value, kind):
    """Claims that a C expression has this ctypes type. A void pointer stands for any pointer."""
    yield f"sizeof({value}) == {ctypes.sizeof(kind)}"
    if issubclass(kind, ctypes.Structure):
        yield f"__builtin_types_compatible_p(__typeof__({value}), {kind.__doc__.strip('`.')})"
    elif isinstance(kind._type_, type):
        yield from same_type(f"*({value})", kind._type_)
    else:
        classes = {"d": "== 8", "P": "== 5", "z": "== 5"}.get(kind._type_, "< 5")
        yield f"__builtin_classify_type({value}) {classes}"


def same_signature(name, restype, *argtypes):
    result, listed = re.search(rf"^(\w[\w *]*?)\b{name}\(([^)]*)\);", TEXT, re.MULTILINE).groups()
    listed = re.sub(r"(\w+)\[\w*\]", r"*\1", listed)
    formals = [re.sub(r"\w+$", "", one.strip()) for one in listed.split(",") if one != "void"]
    yield f"{len(formals)} == {len(argtypes)} /* {name} */"
    for written, kind in zip([result, *formals], [restype, *argtypes], strict=False):
        is_void = f"__builtin_types_compatible_p({written}, void)"
        yield from [is_void] if kind is None else same_type(f"*({written} *)0 /* {name} */", kind)


def test_functions():
    assert not complaints(claim for name in BOUND for claim in same_signature(name, *BOUND[name]))


@pytest.mark.parametrize("wrong", [(ctypes.c_int64,), (ctypes.c_void_p,) * 2, ()])
def test_a_disagreement_is_noticed(wrong):
    assert "gs_free" in complaints(same_signature("gs_free", None, *wrong))


def test_structures():
    claims = []
    for mirror in (one for one in CLASSES if issubclass(one, ctypes.Structure)):
        name = mirror.__doc__.strip("`.")
        members = re.findall(
            r"(\w+)(?:\[\w+\])?[,;]", re.search(rf"\{{([^{{]*)\}} {name};", TEXT)[1]
        )
        assert [field for field, _ in mirror._fields_] == members
        claims.append(f"sizeof({name}) == {ctypes.sizeof(mirror)}")
        for field, kind in mirror._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(mirror, field).offset}")
            claims += same_type(f"(({name} *)0)->{field}", kind)
    assert claims and not complaints(claims)


def test_enumerations_and_bits():
    in_c = [
        re.findall(r"(\w+)[^,]*", body)
        for body in re.findall(r"enum \w* ?\{(.*?)\}", TEXT, re.DOTALL)
    ]
    claims = []
    for mirror in CLASSES:
        members = mirror.__members__ if issubclass(mirror, enum.Enum) else vars(mirror)
        values = {k: int(v) for k, v in members.items() if k.isupper() and k != "UNSEEN"}
        if values:
            pattern = " ".join(rf"\w+_{name}" for name in values)
            (names,) = (names for names in in_c if re.fullmatch(pattern, " ".join(names)))
            claims += (f"{name} == {v}" for name, v in zip(names, values.values(), strict=True))
    assert claims and not complaints(claims)


def test_single_numbers():
    claims = []
    for name, value in {pair for pair in DEFINED if type(pair[1]) is int and pair[0].isupper()}:
        (in_c,) = set(re.findall(rf"\b(?:GS|GS_MODEL|GRADSAN)_{name.strip('_')}\b", TEXT))
        claims.append(f"{in_c} == {value}")
    assert claims and not complaints(claims)
