"""What a reproducer runs and measures. src/repro/script.c writes it out."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from gradsan.core.native import Entry
from gradsan.pytorch.export.graph_program import GraphProgram
from gradsan.pytorch.export.graph_source import imports_for, literal
from gradsan.pytorch.internals.settings import SETTINGS
from gradsan.pytorch.internals.spellings import TREE_LEAVES

SCRIPT, TENSOR_FILE = "repro.py", "repro_tensors.pt"


@dataclass(frozen=True)
class Setting:
    """How a case is run."""

    device: str
    seed: int
    steps: int = 0  # 0 for the short form, which suits a function with one output
    is_random: bool = False
    finds_modules: bool = False
    compiles_itself: bool = False
    forces_eager: bool = False  # for compiled parts; it breaks `scan`, so it is not the rule
    has_keywords: bool = False

    @property
    def eager(self) -> str:
        return 'torch.compiler.set_stance("force_eager")' if self.forces_eager else "lambda f: f"

    @property
    def compiled(self) -> str:
        if self.compiles_itself:
            return "lambda f: f"
        return "lambda f: torch.compile(f, **COMPILE)" if self.has_keywords else "torch.compile"

    def described(self) -> Entry:
        private_names = {"tree_leaves": TREE_LEAVES, "inductor": SETTINGS["options"]}
        return asdict(self) | {"eager": self.eager, "compiled": self.compiled} | private_names


@dataclass(frozen=True)
class Oracle:
    """A distance from eager mode that the fault moves and rounding does not."""

    setting: Setting
    watched: str  # an expression of `run`
    description: str
    summed: tuple[int, ...]  # the dimensions over which the difference is summed
    error: float
    floor: float
    limit: float
    is_sound: bool = True  # whether the limit lies above all the rounding that was sampled

    def described(self) -> Entry:
        return asdict(self) | {"setting": self.setting.described()}


@dataclass(frozen=True)
class Source:
    """Code that defines `case` and the tensors that it reads, or else the original case's files."""

    code: str = ""
    imports: Sequence[str] = ("import torch",)
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    originals: Mapping[str, Path] = field(default_factory=dict)  # by their names; the case first
    program: GraphProgram | None = None

    def save_tensors(self, folder: Path) -> Path:
        # A view would bring the whole of its storage.
        tensors = {k: v.contiguous().to("cpu", copy=True) for k, v in self.tensors.items()}
        torch.save(tensors, folder / TENSOR_FILE)
        return folder / TENSOR_FILE

    def write_case(self, folder: Path) -> str:
        """For gradsan's own use, so nothing is masked."""
        folder.mkdir(exist_ok=True)
        if self.tensors:
            self.save_tensors(folder)
        (folder / SCRIPT).write_text("\n".join([*self.imports, self.code, ""]), encoding="utf-8")
        return str(folder / SCRIPT)


def graph_source(program: GraphProgram) -> Source:
    loading = f'torch.load(Path(__file__).with_name("{TENSOR_FILE}"), device)'
    blocks = ["\n".join(block) for block in program.case_blocks(loading, compact=True)]
    if program.compile_keywords:
        blocks.insert(0, f"COMPILE = {literal(dict(program.compile_keywords))}")
    code, tensors = "\n\n\n".join(blocks), program.input_source().stored
    imports = (["from pathlib import Path"] if tensors else []) + imports_for(code)
    return Source(code, imports, tensors, program=program)


@dataclass(frozen=True)
class Reproducer:
    source: Source
    oracle: Oracle | None = None  # None if the code is a kernel's script, which measures by itself


@dataclass
class Learnt:
    """What has been learnt of a reproducer so far."""

    findings: list[Entry] = field(default_factory=list)  # if they are not the report's
    printed: str | None = None
    cured: tuple[str, str] | None = None  # a cure's name, and what the script printed under it
    workarounds: list[Entry] = field(default_factory=list)
