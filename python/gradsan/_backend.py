"""`torch.compile(model, backend="gradsan")`: Inductor, with the pin."""

from gradsan.pytorch.backend.backend import Backend

backend = Backend()
