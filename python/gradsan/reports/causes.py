"""The keys of findings that both a case and a script can have."""

from gradsan.core.compare import Cause, cause_entry

DIFFERS_FROM_EAGER, STALE_CACHE, SKIPPED_CAST = map(cause_entry, Cause)
