"""A sanitizer for PyTorch gradients: are they right, why not and what cures it, are they the same.

The names below and `gradsan.testing` are public. Every other module is private.
"""

from gradsan import testing
from gradsan.api.check import check
from gradsan.api.cure import cure
from gradsan.api.watch import Watch, watch
from gradsan.core.native import VERSION as _VERSION
from gradsan.reports.report import Check, Finding, Hazard, Report, TensorResult

__all__ = [
    "Check",
    "Finding",
    "Hazard",
    "Report",
    "TensorResult",
    "Watch",
    "check",
    "cure",
    "testing",
    "watch",
]
__version__ = _VERSION
