"""The text of `issue.md`, a draft for PyTorch's tracker."""

import os
import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gradsan.core.native import Entry
from gradsan.core.secrets import MASK, Syntax, masked
from gradsan.pytorch.export.graph_source import plain_text
from gradsan.pytorch.repro.script import CASE_FOLDER, TENSOR_FILE, Reproducer

_MOST_TENSORS = 8


@dataclass
class Learnt:
    """What has been learnt of a reproducer so far."""

    findings: list[Entry]
    printed: str | None = None
    cured: tuple[str, str] | None = None  # a cure's name, and what the script printed under it
    workarounds: list[Entry] = field(default_factory=list)


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str, language: str = "") -> str:
    text = masked(text, Syntax.PYTHON if language == "python" else Syntax.PLAIN)
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def code(value: object) -> str:
    """A code span, in which nothing is markup."""
    text = plain_text(masked(str(value), Syntax.PYTHON))
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _prose(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&@#~])", r"\\\1", plain_text(masked(text)))


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def _figure(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"


def _place(entry: Entry) -> str:
    if not entry.get("file"):
        return "an unknown line"
    place = code(f"{os.path.basename(entry['file'])}:{entry['line']}")
    return f"{place}, {code(entry['source'])}" if entry.get("source") else place


def _reproducer(reproducer: Reproducer, learnt: Learnt) -> list[str]:
    source, oracle = reproducer.source, reproducer.oracle
    parts = ["## Reproducer", fenced(reproducer.script(), "python")]
    if source.tensors:
        parts.append(f"It reads `{TENSOR_FILE}`, which has to be attached.")
    if included := source.copies.included:
        names = ", ".join(map(code, included))
        parts.append(f"It runs the original case from `{CASE_FOLDER}/`, which holds {names}.")
        if names := ", ".join(map(code, source.copies.left_out)):
            parts.append(f"To run it, supply these there. They are hidden or secret: {names}.")
        if names := ", ".join(map(code, source.copies.masked)):
            parts.append(f"What looks like a secret is replaced by `{MASK}` in {names}.")
        case = next(iter(included.values()))
        parts.append(fenced(case.read_text(encoding="utf-8", errors="replace"), "python"))
    if learnt.printed is None:
        parts.append("The script has not yet been run in a process of its own.")
    else:
        parts += ["It exits 1, and prints:", fenced(learnt.printed)]
    if learnt.cured is not None:
        parts += [f"With {code(learnt.cured[0])} it exits 0:", fenced(learnt.cured[1])]
    summed = f", summed over the dimensions {list(oracle.summed)}," if oracle.summed else ""
    parts.append(
        f"The error is the norm of the difference from eager mode{summed} over the norm of eager "
        f"mode's result. Rounding moved it by at most {oracle.floor:.2g}, in float64 and in runs "
        "from inputs that were moved by a rounding."
        + ("" if oracle.is_sound else " That is close, so the script may fail on rounding alone.")
    )
    return parts


def _figures(report: Entry) -> list[str]:
    wrong = [tensor for tensor in report["tensors"] if tensor["verdict"] != "pass"]
    rows = (
        [code(t["name"]), _prose(t["against"] or ""), _figure(t["error"]), _figure(t["floor"])]
        for t in wrong[:_MOST_TENSORS]
    )
    return [
        "## Figures in the original program",
        f"{len(wrong)} of {len(report['tensors'])} tensors are wrong. Errors are relative L2 "
        "distances.",
        _table(["Tensor", "Compared with", "Error", "Rounding explains"], rows),
    ]


def _cause(finding: Entry) -> list[str]:
    facts = [f"Line: {_place(finding)}"]
    facts += [f"{k.title()}: {code(finding[k])}" for k in ("mechanism", "stage") if finding[k]]
    facts += [f"Kernel: {code(kernel)}" for kernel in finding.get("kernels", ())]
    if finding["confirmed"]:
        before, after = (_figure(finding.get(key)) for key in ("error_before", "error_after"))
        facts.append(
            f"Confirmed: {_prose(finding['intervention'])} takes the error from {before} to {after}"
        )
    else:
        facts.append("Not confirmed by an intervention")
    facts += [f"Same mechanism: {known['url']}" for known in finding.get("known", ())]
    message = [_prose(finding["message"])] if finding.get("message") else []
    return [*message, "\n".join(f"- {fact}" for fact in dict.fromkeys(facts))]


def _cures(workarounds: list[Entry]) -> list[str]:
    if not workarounds:
        return ["## Cures tried", "None yet."]
    rows = (
        [code(one["name"]), "yes" if one["cures"] else "no", _prose(one.get("reason") or "")]
        for one in workarounds
    )
    pin = "`pin` is gradsan's backend, which makes forward use values rounded as they are saved."
    return ["## Cures tried", _table(["Cure", "Works", "Note"], rows), pin]


def _privacy(reproducer: Reproducer) -> str:
    if reproducer.source.holds_user_data:
        return "**The attached files hold weights or data of the original program.**"
    if reproducer.source.copies.originals:
        return "The files hold the original program's source, and no files of weights or data."
    return "The files hold no weights or data of the original program: the inputs are random."


def issue_text(reproducer: Reproducer, report: Entry, learnt: Learnt) -> str:
    finding = learnt.findings[0]
    kind = "gradients" if ".grad" in reproducer.oracle.watched else "results"
    mechanism = f" ({finding['mechanism'].replace('-', ' ')})" if finding["mechanism"] else ""
    environment = report["environment"] | {"os": platform.platform(), "gradsan": report["gradsan"]}
    parts = [
        f"# torch.compile gives wrong {kind}{mechanism}",
        f"A draft by `gradsan repro`. {_privacy(reproducer)}",
        *_reproducer(reproducer, learnt),
        *_figures(report),
        "## Cause",
        *(part for one in learnt.findings for part in _cause(one)),
        *_cures(learnt.workarounds),
        "## Environment",
        "\n".join(f"- {key}: {code(v)}" for key, v in environment.items() if v is not None),
    ]
    return "\n\n".join(parts) + "\n"
