"""The C tests run under a sanitizer's allocator. This one has the one that jobs have."""

import ctypes

from gradsan.core.memory import fill_holes, release_holes


def test_holes_are_held_until_they_are_released():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def allocate(count):
        return [libc.malloc(200) for _ in range(count)]

    blocks = allocate(4000)
    kept, holes = blocks[::2], set(blocks[1::2])
    list(map(libc.free, holes))
    fill_holes()
    while_held = allocate(2000)
    release_holes()
    afterwards = allocate(20000)
    list(map(libc.free, kept + while_held + afterwards))
    assert len(holes.intersection(while_held)) < 50 < len(holes.intersection(afterwards))
