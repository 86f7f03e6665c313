"""The keys of findings that both a case and a script can have."""

from gradsan.core.native import Entry

DIFFERS_FROM_EAGER: Entry = {
    "stage": None,
    "message": "The step differs from eager mode, although each compiled graph is consistent.",
}
STALE_CACHE: Entry = {
    "mechanism": "stale-cache",
    "stage": "aot-autograd",
    "message": "The step is right with the graph caches off and wrong with them on: a cached graph "
    "is reused where it does not apply.",
}
SKIPPED_CAST: Entry = {
    "mechanism": "skipped-cast",
    "message": "The program rounds a value with an explicit cast, and the result depends on that. "
    "The compiled step skips the rounding.",
}
