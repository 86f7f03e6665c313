"""The `update` check: an optimizer's step against its plain path in float64."""
