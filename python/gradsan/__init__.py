"""A sanitizer for the gradients of torch.compile.

The names below and `gradsan.testing` are public. Every other module is private.
"""

from gradsan import testing
from gradsan._api import check
from gradsan._native import version as _version
from gradsan._report import Check, Finding, Hazard, Report, TensorResult
from gradsan._watch import Watch, watch

__all__ = [
    "Check",
    "Finding",
    "Hazard",
    "Report",
    "TensorResult",
    "Watch",
    "check",
    "testing",
    "watch",
]
__version__ = _version()
