"""The binding to src/memory/room.h, host.h, holes.h and store.h, which describe each call."""

import contextlib
import ctypes
import enum
import functools
import os
import time
from ctypes import POINTER, c_int64, c_void_p
from typing import Any

from gradsan.core.native import ERROR, NativeError, fields, function, owned


class Usage(ctypes.Structure):
    """`gs_usage`."""

    _fields_ = fields((c_int64, "cap unreserved reserved allocated fragments out_of_reach peak"))


class Room(ctypes.Structure):
    """`gs_room`."""

    _fields_ = fields((c_int64, "budget limit"))


class Share(ctypes.Structure):
    """`gs_share`."""

    _fields_ = fields((c_int64, "bytes threads"))


class GraphSize(ctypes.Structure):
    """`gs_graph_size`."""

    _fields_ = fields((c_int64, "inputs saved largest scores largest_scores dropped_scores"))


TracePlace = enum.IntEnum("TracePlace", "IN_PLACE PARKED BESIDE NOWHERE", start=0)


class StoreSizes(ctypes.Structure):
    """`gs_store_sizes`."""

    _fields_ = fields((c_int64, "in_use mapped in_files"))


_device_room = function("gs_device_room", None, POINTER(Usage), POINTER(Room))
_host_room = function("gs_host_room", None, POINTER(Room))
should_release = function("gs_should_release", ctypes.c_bool, POINTER(Usage), c_int64)
_host_share = function("gs_host_share", None, c_int64, POINTER(Share))
_place_trace = function(
    "gs_place_trace",
    ctypes.c_int,
    POINTER(GraphSize),
    *[c_int64] * 3,
    POINTER(c_int64),
)
host_available = function("gs_host_available", c_int64)
_fill_holes = function("gs_holes_fill", c_void_p)
_release_holes = function("gs_holes_release", None, c_void_p)
_held_holes: list[int | None] = []

_new_store = function("gs_store_new", c_void_p)
_take = function("gs_store_take", c_void_p, c_void_p, c_int64, ctypes.c_int, c_int64, ERROR)
_give = function("gs_store_give", None, c_void_p, c_void_p)
_trim = function("gs_store_trim", None, c_void_p, c_int64, ctypes.c_double)
_measure = function("gs_store_measure", None, c_void_p, POINTER(StoreSizes))

# The process has one store, since a snapshot can outlive any check. Its memory is not inherited.
_store = functools.cache(lambda process: _new_store())

# A type for each size would never be freed. Only the bytes that were taken are touched.
_Block = ctypes.c_char * (1 << 47)


def room_of(usage: Usage | None) -> Room:
    """On a GPU that is used so, or else on the host."""
    room = Room()
    if usage is None:
        _host_room(room)
    else:
        _device_room(usage, room)
    return room


def host_share(ranks: int) -> Share:
    share = Share()
    _host_share(ranks, share)
    return share


def place_trace(size: GraphSize, *, here: int, parking: int, beside: int) -> tuple[TracePlace, int]:
    """Where the `trace` check runs, and the bytes that it needs."""
    needed = c_int64()
    return TracePlace(_place_trace(size, here, parking, beside, needed)), needed.value


def release_holes() -> None:
    with contextlib.suppress(IndexError):
        while True:
            _release_holes(_held_holes.pop())


def fill_holes() -> None:
    release_holes()
    _held_holes.append(_fill_holes())


def take_block(size: int, device: int) -> Any:
    """A buffer that goes back to the store when it dies. `device` is a GPU's number, or -1."""
    if not (store := _store(os.getpid())):
        raise MemoryError
    try:
        address = _take(store, size, device, host_available())
    except NativeError as error:
        raise MemoryError(*error.args) from None
    block = _Block.from_address(address)
    owned(block, address, functools.partial(_give, store))
    return block


def trim_store(*, wholly: bool = False) -> None:
    if store_sizes().mapped:
        _trim(_store(os.getpid()), 0 if wholly else host_available(), time.monotonic())


def store_sizes() -> StoreSizes:
    sizes = StoreSizes()
    if store := _store(os.getpid()):
        _measure(store, sizes)
    return sizes
