"""Names the stage at fault, by adding the compiler's stages one at a time."""

from collections.abc import Collection, Iterator

from gradsan.pytorch.backend.backend import PARTIAL
from gradsan.pytorch.explain.probes import Outcome, Prober
from gradsan.pytorch.internals.settings import has_setting
from gradsan.pytorch.program.compiler import Variant

_PASSES = (
    "pattern_matcher",
    "use_pre_grad_passes",
    "use_joint_graph_passes",
    "use_post_grad_passes",
)


def _ladder() -> Iterator[tuple[str, Variant]]:
    """Each stage, with the pipeline up to and including it."""
    yield "dynamo", Variant("eager", in_place=True)
    yield from ((stage, Variant(stage, in_place=True)) for stage in PARTIAL)
    passes_off = {name: False for name in _PASSES if has_setting("options", name)}
    yield "inductor-codegen", Variant(options=passes_off)


class Stages:
    """Climbs the ladder only as far as it is asked to, and only once."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._outcomes: dict[str, Outcome] = {}

    def at_fault(self, tensors: Collection[str], up_to: str | None = None) -> str:
        """The first stage after which one of these tensors is wrong. If it is none `up_to` the
        given one, the answer is some later stage."""
        for stage, variant in _ladder():
            if stage not in self._outcomes:
                self._outcomes[stage] = self._prober.probe(
                    variant, f"trying the stages up to {stage}"
                )
            outcome = self._outcomes[stage]
            # Inductor without its passes may not compile at all, which is no evidence against them.
            undecided = stage == "inductor-codegen" and not outcome.finished
            if outcome.wrong.intersection(tensors) or undecided:
                return stage
            if stage == up_to:
                break
        return "inductor-pass"
