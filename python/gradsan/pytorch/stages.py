"""Names the stage at fault, by adding the compiler's stages one at a time."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table

from gradsan.pytorch.probes import Outcome, Prober
from gradsan.pytorch.program import Variant

_PASSES = (
    "pattern_matcher",
    "use_pre_grad_passes",
    "use_joint_graph_passes",
    "use_post_grad_passes",
)


def _without_inductor(partition: Callable[..., Any], *, decompose: bool) -> Variant:
    def backend(module: Any, examples: Any, **_: Any) -> Any:
        decompositions: Any = select_decomp_table() if decompose else None
        return aot_autograd(
            fw_compiler=boxed_nop,
            partition_fn=partition,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )(module, examples)

    return Variant(backend, in_place=True)


def _inductors_partition(*args: Any, **kwargs: Any) -> Any:
    kwargs["compiler"] = "inductor"
    return min_cut_rematerialization_partition(*args, **kwargs)


def _ladder() -> Iterator[tuple[str, Variant]]:
    """Each stage, with the pipeline up to and including it."""
    yield "dynamo", Variant("eager", in_place=True)
    yield "aot-autograd", _without_inductor(default_partition, decompose=False)
    yield "decomposition", _without_inductor(default_partition, decompose=True)
    yield "partitioner", _without_inductor(_inductors_partition, decompose=True)
    passes_off = {name: False for name in _PASSES if hasattr(torch._inductor.config, name)}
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
