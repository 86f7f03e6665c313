"""Every private name of PyTorch's that gradsan uses, behind what it is needed for."""
