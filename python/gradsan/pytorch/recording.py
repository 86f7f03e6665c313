"""One compiled graph: stands in for its compiled code, and checks the calls that are due."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx

from gradsan._graph import Flag, Kind
from gradsan._judge import Entry, Label, Trial, Verdict
from gradsan._stats import dtype_code
from gradsan.pytorch.backward import BackwardCall, check_backward
from gradsan.pytorch.blame import guess_cause
from gradsan.pytorch.forward import check_forward, is_computed
from gradsan.pytorch.headroom import HazardMeter
from gradsan.pytorch.hooks import Boxed, Codegen
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.pending import Call, PendingCalls
from gradsan.pytorch.sites import source_name
from gradsan.pytorch.stance import ambient_modes
from gradsan.pytorch.stand_in import StandIn
from gradsan.pytorch.stats import comparable
from gradsan.pytorch.tensors import leaving_no_garbage, snapshot_all
from gradsan.pytorch.trace import check_trace

if TYPE_CHECKING:
    from gradsan.pytorch.monitor import Monitor

# A gradient whose floor is wider than this is too noisy to measure a hazard on.
_SOUND_FLOOR = 0.05
_AGAINST = {
    "backward": "a high-precision replay of the backward graph",
    "forward": "a high-precision replay of the forward graph",
    "trace": "the eager program in float64",
}


class Recording:
    """Implements hooks.Listener."""

    def __init__(self, monitor: "Monitor", number: int, program: fx.GraphModule) -> None:
        self.monitor = monitor
        self.number = number
        self.program = program
        self.joint: Joint | None = None
        self.trains = False
        self.calls = 0
        self.backward_calls = 0
        self.backward_checks = 0
        self.overflowed = False  # whether the latest backward check met an overflow
        self.kernels: dict[str, list[str]] = {}
        self.hazards: dict[int, Entry] = {}
        self.suspects: list[int] = []
        self.gradient_nodes: dict[str, int] = {}
        self._sources = [source_name(node) for node in program.graph.find_nodes(op="placeholder")]
        self._compiled: Callable[..., Any] | None = None
        self._current: Call | None = None
        self._pending = PendingCalls()
        self._stand_in: StandIn | None = None
        self._meter = HazardMeter()

    @property
    def _known_joint(self) -> Joint:
        """For the steps of a check, which starts only if the graph was understood."""
        assert self.joint is not None
        return self.joint

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.trains = backward is not None
        with self.monitor.attempt(self, "backward" if self.trains else "forward"):
            self.joint = Joint(forward, backward)

    def generated(self, codegen: Codegen, *, backward: bool) -> None:
        for name, kernels in codegen.kernels.items():
            self.kernels.setdefault(name, []).extend(kernels)
        if self.joint is not None:
            self.joint.mark_stored(codegen.stored, backward=backward)

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        self._compiled = compiled
        due = self.joint is not None and self.monitor.is_due(self, args)
        self._current = self._begin(args) if due else None
        self.calls += 1
        return compiled(*args)

    def _begin(self, args: Sequence[Any]) -> Call:
        parameters = [
            arg for arg in args if isinstance(arg, torch.nn.Parameter) and comparable(arg)
        ]
        return Call(
            self.calls, self.labels(args), {parameter.data_ptr() for parameter in parameters}
        )

    def labels(self, args: Sequence[Any]) -> list[Label]:
        names = (self.monitor.name_of(arg) if isinstance(arg, Tensor) else None for arg in args)
        return [
            Label(name or f"{source} (graph {self.number})", "gradient", internal=name is None)
            for name, source in zip(names, self._sources, strict=False)
        ]

    def skip(self, check: str, reason: str) -> None:
        """Enters that a check could not run. No verdict of `pass` does without a half-precision
        graph's backward check."""
        wide = self.joint is not None and self.joint.graph.precision() in _WIDE_CODES
        required = check == "backward" and not wide
        self.monitor.ledger.check(check, self.number, ran=False, reason=reason, required=required)

    def account_for_backward(self) -> None:
        """Enters why a graph that trains has had no backward check, if that is so."""
        if not self.trains or self.backward_checks:
            return
        if self.backward_calls or torch._dynamo.config.compiled_autograd:
            self.skip("backward", "its backward pass ran where it could not be recorded")
        else:
            reason = "no gradient flowed through it"
            self.monitor.ledger.check("backward", self.number, ran=False, reason=reason)

    # ---- The forward pass ----

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._stand_in is not None:
            return self._stand_in.forward(args)
        joint, call, self._current = self.joint, self._current, None
        if joint is None or call is None:
            results = compiled(args)
            if joint is not None:
                self._pending.forget(joint, results)
            return results
        with leaving_no_garbage():
            return self._checked_forward(joint, call, compiled, args)

    def _checked_forward(
        self, joint: Joint, call: Call, compiled: Boxed, args: list[Any]
    ) -> Sequence[Any]:
        inputs: dict[int, Any] = {}
        with self.monitor.attempt(self, "forward"):
            given = dict(zip(joint.forward_inputs, args, strict=True))
            written = [node.inputs[0] for node in joint.nodes if node.kind == Kind.MUTATION]
            call.overwritten = snapshot_all({i: given[i] for i in written if i in given})
            call.symbols = joint.bind_symbols(given)
            inputs = given
        results = compiled(args)
        if inputs and self.checks_forward():
            with self.monitor.attempt(self, "forward"):
                self._check_forward(joint, call, inputs, results)
        if self.trains:
            self._pending.add(joint, results, call)
        return results

    def checks_forward(self) -> bool:
        return "forward" in self.monitor.checks

    def _check_forward(
        self, joint: Joint, call: Call, inputs: dict[int, Any], results: Sequence[Any]
    ) -> None:
        values = {
            index: value
            for index, value in zip(joint.forward_outputs, results, strict=True)
            if index is not None and isinstance(value, Tensor) and is_computed(joint, index)
        }
        for node in joint.nodes:
            writes = node.kind == Kind.MUTATION and node.flags & Flag.IN_FORWARD
            if writes and node.inputs[0] in inputs:
                values[node.index] = inputs[node.inputs[0]]
        if not values:
            return
        observed = {
            index: (self._value_label(joint, call, index), v) for index, v in values.items()
        }
        trial, places, obstacles = check_forward(
            joint, inputs | call.overwritten, observed, call.symbols
        )
        self._enter(
            "forward", call.step, trial, {place: node for node, place in places.items()}, obstacles
        )

    def _value_label(self, joint: Joint, call: Call, index: int) -> Label:
        node = joint.nodes[index]
        if node.kind == Kind.MUTATION:
            return Label(
                f"{self._input_label(call, node.inputs[0]).name} (after the step)", "state", True
            )
        kind = "saved" if node.flags & Flag.SAVED else "output"
        return Label(f"{node.name} ({kind}, graph {self.number})", kind, internal=True)

    def _input_label(self, call: Call, index: int) -> Label:
        node = self._known_joint.nodes[index]
        if node.argument is not None and node.argument < len(call.labels):
            return call.labels[node.argument]
        return Label(f"{node.name} (graph {self.number})", "gradient", internal=True)

    # ---- The backward pass ----

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._stand_in is not None:
            return self._stand_in.backward(args)
        self.backward_calls += 1
        joint = self.joint
        call = None if joint is None else self._pending.take(joint, args)
        if joint is None or call is None or "backward" not in self.monitor.checks:
            return compiled(args)
        self.backward_checks += 1
        with leaving_no_garbage():
            return self._checked_backward(joint, call, compiled, args)

    def _checked_backward(
        self, joint: Joint, call: Call, compiled: Boxed, args: list[Any]
    ) -> Sequence[Any]:
        received = None
        with self.monitor.attempt(self, "backward"):
            received = self._receive(joint, call, args)
        results = compiled(args)
        if received is not None:
            with self.monitor.attempt(self, "backward"):
                self._check_backward(call, received, results)
        return results

    def _receive(self, joint: Joint, call: Call, args: list[Any]) -> BackwardCall:
        """Copies the arguments, since the compiled code frees and overwrites them."""
        inputs = dict(zip(joint.backward_inputs, args, strict=True))
        symbols = call.symbols | joint.bind_symbols(inputs)
        perishable = {
            index: value
            for index, value in inputs.items()
            if comparable(value) and value.data_ptr() not in call.durable
        }
        # The gradient must be that of the function which forward computed, before it wrote.
        earlier = {index: value for index, value in call.overwritten.items() if index in inputs}
        return BackwardCall(joint, inputs | snapshot_all(perishable) | earlier, symbols)

    def _check_backward(self, call: Call, received: BackwardCall, results: Sequence[Any]) -> None:
        joint = received.joint
        gradients = [
            (node, self._input_label(call, source), value)
            for node, source, value in zip(
                joint.backward_outputs, joint.gradient_of, results, strict=True
            )
            if node is not None and source is not None and isinstance(value, Tensor)
        ]
        gradients = [entry for entry in gradients if dtype_code(entry[2].dtype) >= 0]
        if not gradients:
            self.monitor.ledger.check(
                "backward", self.number, ran=True, reason="it has no gradient"
            )
            return
        trial, obstacles = check_backward(received, gradients)
        self.overflowed = Verdict.INCONCLUSIVE in trial.verdicts
        self.gradient_nodes = {label.name: node for node, label, _ in gradients}
        nodes = dict(enumerate(node for node, _, _ in gradients))
        sound = [
            node
            for place, node in nodes.items()
            if trial.verdicts[place] not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE)
            and trial.floor(place) < _SOUND_FLOOR
        ]
        step = call.step if self.monitor.counts_steps else None
        # A failure to rank hazards must not lose the verdict.
        with contextlib.suppress(RuntimeError, LookupError):
            self.hazards = self._meter.assess(received, sound, self.monitor.measured_hazards)
        growing = self.monitor.ledger.hazards(self.number, step, list(self.hazards.values()))
        self.monitor.announce(self, growing)
        self._enter("backward", call.step, trial, nodes, obstacles)

    # ---- The trace check ----

    def check_trace(self, args: Sequence[Any], labels: Sequence[Label], step: int) -> None:
        """Runs the `trace` check on Dynamo's arguments, in the caller's grad mode and autocast.

        The compiled code is not called. The check covers gradients only once a real backward pass
        has run, so that it never is what makes the backward graph compile.
        """
        joint, compiled = self.joint, self._compiled
        if joint is None or compiled is None:
            return
        ambient = ambient_modes()

        def label(kind: str, place: int) -> Label:
            output = Label(f"output {place} (graph {self.number})", kind, internal=True)
            return labels[place] if kind == "gradient" else output

        def run_with(stand_in: StandIn) -> Callable[..., Any]:
            self._stand_in = stand_in
            return compiled

        with self.monitor.attempt(self, "trace"), ambient():
            try:
                trial, keys = check_trace(
                    self.program,
                    joint,
                    run_with,
                    args,
                    label,
                    differentiate=self.backward_calls > 0,
                )
            finally:
                self._stand_in = None
            nodes = {place: joint.result_node(*key) for place, key in enumerate(keys)}
            self._enter("trace", step, trial, nodes, [])

    # ---- Entering results ----

    def _enter(
        self,
        check: str,
        step: int,
        trial: Trial,
        nodes: Mapping[int, int | None],
        obstacles: Sequence[str],
    ) -> None:
        monitor, verdict = self.monitor, trial.judge()
        passed_over = [Verdict.UNSEEN, *([Verdict.INCONCLUSIVE] if monitor.lenient else [])]
        unjudged = sum(one in passed_over for one in trial.verdicts)
        why = (
            f"{', '.join(obstacles)} cannot be run twice"
            if obstacles
            else "they are not plain dense tensors"
        )
        if Verdict.INCONCLUSIVE in passed_over and Verdict.INCONCLUSIVE in trial.verdicts:
            why = "they overflowed"
        reason = (
            f"{unjudged} of {len(trial.verdicts)} tensors were left out: {why}"
            if unjudged
            else None
        )
        if unjudged == len(trial.verdicts):
            if reason:  # without one, the graph has nothing for this check to judge
                self.skip(check, reason)
            return
        if reason and check == "backward" and obstacles and 2 * unjudged > len(trial.verdicts):
            self.skip(check, reason)  # what it did see can still be a fault, but earns no pass
        else:
            monitor.ledger.check(check, self.number, ran=True, reason=reason)
        context: Entry = {"graph": self.number, "step": step}
        if verdict.is_wrong:
            seen = {
                node: one.is_wrong
                for place, one in enumerate(trial.verdicts)
                if (node := nodes.get(place)) is not None and one != Verdict.UNSEEN
            }
            context["cause"] = self.blame(check, seen)
        lenient = monitor.lenient or check != "backward"
        news = monitor.ledger.enter(trial, check, _AGAINST[check], lenient=lenient, **context)
        monitor.announce(self, news)

    def blame(self, check: str, wrong: Mapping[int, bool]) -> Entry:
        """The likeliest cause, given which of the graph's nodes were seen wrong and right."""
        joint = self._known_joint
        hazards = self.hazards or dict(enumerate(joint.analysis.descriptions))
        cause, suspects = guess_cause(check, joint, wrong, hazards)
        self.suspects = list(dict.fromkeys([*self.suspects, *suspects]))
        return cause | {"kernels": sorted(set(self.kernels.get(cause.get("node", ""), ())))}


_WIDE_CODES = (dtype_code(torch.float32), dtype_code(torch.float64))
