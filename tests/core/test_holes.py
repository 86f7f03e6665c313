"""The C tests run under a sanitizer's allocator. This one has the one that jobs have."""

import subprocess
import sys

# In a process of its own, since only so many holes are held, and other tests leave theirs.
PROGRAM = """
import ctypes
from gradsan.core.memory import fill_holes, release_holes

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
holes = set([libc.malloc(200) for _ in range(4000)][::2])
list(map(libc.free, holes))
for change in (fill_holes, release_holes):
    change()
    print(len(holes.intersection([libc.malloc(200) for _ in range(4000)])))
"""


def test_holes_are_held_until_they_are_released():
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    while_held, afterwards = map(int, said.split())
    assert while_held < 100
    assert afterwards > 1000
