"""`gradsan.cure`."""

from gradsan.core.experiment import cure_named
from gradsan.core.native import NativeError
from gradsan.pytorch.backend import everywhere


def cure(name: str) -> None:
    """Applies a cure of `gradsan fix`, such as "pin", to every compile of this process.

    It reaches whoever calls `torch.compile`, and changes nothing that does not use Inductor but
    for its global settings. Cures add up. Code that is compiled already compiles again. Raises
    ValueError, with all the names, if there is no such cure.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    try:
        change = cure_named(name)
    except NativeError as error:
        raise ValueError(str(error)) from None
    everywhere.apply(change)
