"""The `trace` check: the captured graphs against eager mode, and both against their slopes."""
