"""An `autograd.Function`, judged from the ATen calls of its forward."""
