"""A sanitizer for the gradients of torch.compile."""
