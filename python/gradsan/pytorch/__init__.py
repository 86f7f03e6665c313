"""All that drives PyTorch. docs/internals/architecture.md has its layers."""
