"""The text of `repro.py` and `test_regression.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from gradsan.pytorch.export.graph_program import GraphProgram
from gradsan.pytorch.export.graph_source import imports_for, indented, literal, plain_text
from gradsan.pytorch.internals.settings import SETTINGS
from gradsan.pytorch.internals.spellings import TREE_LEAVES
from gradsan.pytorch.repro.copies import Copies

TENSOR_FILE, CASE_FOLDER = "repro_tensors.pt", "repro_case"
_SHORT = 40
_INDUCTOR = SETTINGS["options"]

_RUN_ONCE = """def run(compile):
    torch.manual_seed({seed})
    function, inputs = case("{device}")
    output = compile(function)(*inputs)
    output.backward(torch.randn(output.shape).to(output) if output.dim() else None)
    return {watched}"""
_RUN_STEPS = """def tensors(nest):
    return [item for item in {tree_leaves}(nest) if torch.is_tensor(item)]


def wide(tensor):
    tensor = torch.zeros(()) if tensor is None else tensor.detach().cpu()
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def run(compile):
    torch.manual_seed({seed})
{making}
    step = compile(function)
    for seed in range({steps}):
        for tensor in inputs:
            tensor.grad = None
        torch.manual_seed(seed)
        outputs = tensors(step(*args))
        torch.manual_seed(seed)
        tangents = [torch.randn(y.shape) if y.dim() else torch.ones(()) for y in outputs]
        if pairs := [(y, t.to(y)) for y, t in zip(outputs, tangents) if y.requires_grad]:
            torch.autograd.backward(*zip(*pairs))
    return {watched}"""
_MAKING_ARGUMENTS = """    function, args = case("{device}")
    inputs = tensors(args)"""
_MAKING_MODULES = """    made = []
    noting = torch.nn.modules.module.register_module_parameter_registration_hook
    with noting(lambda module, name, parameter: made.append(parameter)):
        function, args = case("{device}")
    if isinstance(function, torch.nn.Module):
        made = [*function.parameters(), *function.buffers()]
    inputs = tensors([args, made])"""
_ORIGINAL = '''FOLDER = Path(__file__).resolve().with_name("{folder}")
sys.path.insert(0, str(FOLDER)){demand}


def original():
    """Imports the case anew, in the folder that has its data."""
    os.chdir(FOLDER)
    path = FOLDER / {name}
    module = sys.modules["original_case"] = types.ModuleType("original_case")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def case(device):
    module = original()
    torch.manual_seed({seed})
    random.seed({seed})
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed({seed} % 2**32)
    return module.case(device)


COMPILE = getattr(original(), "COMPILE", None) or {{}}'''
_DEMAND = """
# These were left out, as hidden or secret.
if missing := [name for name in {names} if not (FOLDER / name).exists()]:
    print("First supply", *missing, "in", FOLDER, file=sys.stderr)
    raise SystemExit(2)"""
_EXPLAIN_MASKS = """


def explain(*error):
    sys.__excepthook__(*error)
    print("If that needs a secret, put it in place of *** in", *{names}, file=sys.stderr)
    sys.exit(2)


sys.excepthook = explain"""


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

    def run_source(self, watched: str) -> str:
        making = _MAKING_MODULES if self.finds_modules else _MAKING_ARGUMENTS
        return (_RUN_STEPS if self.steps else _RUN_ONCE).format(
            seed=self.seed,
            device=self.device,
            steps=self.steps,
            making=making.format(device=self.device),
            watched=watched,
            tree_leaves=TREE_LEAVES,
        )

    def widened(self, tensor: str) -> str:
        return f"wide({tensor})" if self.steps else f"{tensor}.double()"

    @property
    def eager(self) -> str:
        return 'torch.compiler.set_stance("force_eager")' if self.forces_eager else "lambda f: f"

    @property
    def compiled(self) -> str:
        if self.compiles_itself:
            return "lambda f: f"
        return "lambda f: torch.compile(f, **COMPILE)" if self.has_keywords else "torch.compile"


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

    def measuring(self) -> list[str]:
        setting = self.setting
        dimensions = literal(self.summed[0] if len(self.summed) == 1 else self.summed)
        difference = "(compiled - eager)" + (f".sum({dimensions})" if self.summed else "")
        scale = "(eager.norm() + 1e-30)" if setting.steps else "eager.norm()"
        lines = [f"eager, compiled = run({setting.eager}), run({setting.compiled})"]
        if setting.is_random:
            lines = [f"with {_INDUCTOR}.patch(fallback_random=True):", *indented(lines)]
        what = "this sum" if self.summed else "it"
        return [
            *lines,
            f"# Float64, or inputs moved by a rounding, change {what} by {self.floor:.2g} at most.",
            f"error = float({difference}.norm() / {scale})",
        ]


@dataclass(frozen=True)
class Source:
    """Code that defines `case`, and the files that it reads."""

    modules: tuple[str, ...]  # its imports from the standard library
    code: str
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    copies: Copies = field(default_factory=Copies)  # in CASE_FOLDER
    program: GraphProgram | None = None

    @property
    def holds_user_data(self) -> bool:
        paths = self.copies.included.values()
        return bool(self.tensors) or any(path.suffix != ".py" for path in paths)

    def text(self, heading: str, *blocks: str) -> str:
        code = "\n\n\n".join([self.code, *blocks])
        imports = [*self.modules, *imports_for(code)]
        imports += [f"import {_INDUCTOR}"] if _INDUCTOR in code else []
        return "\n".join([f'"""{heading}"""', "", *imports, "", "", code, ""])


def graph_source(program: GraphProgram) -> Source:
    loading = f'torch.load(Path(__file__).with_name("{TENSOR_FILE}"), device)'
    blocks = ["\n".join(block) for block in program.case_blocks(loading, compact=True)]
    if program.compile_keywords:
        blocks.insert(0, f"COMPILE = {literal(dict(program.compile_keywords))}")
    tensors = program.input_source().stored
    modules = ("from pathlib import Path",) if tensors else ()
    return Source(modules, "\n\n\n".join(blocks), tensors, program=program)


def original_source(name: str, copies: Copies, seed: int) -> Source:
    modules = (
        *(f"import {m}" for m in ("os", "random", "sys", "types")),
        "from pathlib import Path",
    )
    demand = _DEMAND.format(names=literal(list(copies.left_out))) if copies.left_out else ""
    demand += _EXPLAIN_MASKS.format(names=literal(list(copies.masked))) if copies.masked else ""
    code = _ORIGINAL.format(folder=CASE_FOLDER, name=literal(name), seed=seed, demand=demand)
    return Source(modules, code, copies=copies)


@dataclass(frozen=True)
class Reproducer:
    source: Source
    oracle: Oracle

    def _text(self, heading: str, opening: str, ending: list[str]) -> str:
        oracle = self.oracle
        run = oracle.setting.run_source(oracle.setting.widened(oracle.watched))
        last = "\n".join([opening, *indented([*oracle.measuring(), *ending])])
        return self.source.text(heading, run, last)

    def script(self) -> str:
        limit = self.oracle.limit
        figures = literal(f"{plain_text(self.oracle.description)}: error")
        text = self._text(
            "Compares torch.compile with eager mode. Exits 1 while the fault is there.",
            'if __name__ == "__main__":',
            [
                f'print(torch.__version__, {figures}, f"{{error:.3g}}, limit {limit}")',
                f"raise SystemExit(0 if error < {limit} else 1)",
            ],
        )
        return text if text.count("\n") <= _SHORT else text.replace("\n\n\n", "\n\n")

    def test(self) -> str:
        return self._text(
            "Fails while torch.compile has the fault. Run it with pytest.",
            "def test_compiled_agrees_with_eager():",
            [f"assert error < {self.oracle.limit}"],
        )
