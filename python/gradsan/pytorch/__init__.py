"""All that drives PyTorch. docs/architecture.md has its layers."""
