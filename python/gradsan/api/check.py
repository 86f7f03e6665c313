"""`gradsan.check`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradsan.base.errors import naming_what_is_missing
from gradsan.reports.catalogue import link_known_faults
from gradsan.reports.report import Report


@naming_what_is_missing()
def check(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    compile: Mapping[str, Any] | None = None,
    seed: int = 0,
    explain: bool = False,
) -> Report:
    """Checks the gradients that `torch.compile` gives `fn(*args, **kwargs)`.

    `fn` is a function or module, compiled already or not, and `compile` holds keywords for
    `torch.compile`. Gradients are taken for every parameter and argument that requires one; an
    output that is not a scalar gets a random tangent drawn from `seed`. With `explain`, each
    finding's stage and line are searched for and proved, which takes further compiles.

    The program runs several times. Afterwards its parameters, buffers and gradients, the random
    generators and the compiler's settings are as they were. Dynamo's cache is empty, so compiled
    functions compile again on their next call. If the eager program raises, so does this.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function or a module, not {type(fn).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"args must be a tuple, not {type(args).__name__}; write one argument as (x,)"
        )

    from gradsan.base.errors import ProgramError
    from gradsan.pytorch.backend.backend import register
    from gradsan.pytorch.program.program import Program
    from gradsan.pytorch.session.case_check import CaseChecker

    register()
    program = Program(fn, tuple(args), kwargs, compile, seed)
    program.compiler.compile()  # so that a wrong keyword raises here
    try:
        with CaseChecker(program, getattr(fn, "__name__", type(fn).__name__)) as checker:
            checked = checker.check_variant()
            report = checked.report()
            if explain and report["findings"]:
                # It brings in the pin and the searches, which a plain check does not need.
                from gradsan.pytorch.runners.case import CaseRunner

                report = CaseRunner(checked).conduct("check", explain=True)
            return Report._from_dict(link_known_faults(report))
    except ProgramError as error:
        raise error.__cause__ or error from None
