"""Tells apart the layers that share one compiled graph, such as the blocks of a transformer."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.replay.calls import Layer

MOST_LAYERS = 4096
_MOST_PLACES = 128


class LayerTable:
    """What one session knows of one graph.

    A layer is a set of parameters. Where the graph takes none, as when weights come as plain
    tensors or as views, it is a place among the calls between two backward passes.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.layers: dict[Hashable, Layer] = {}
        self.is_full = False  # whether further layers have gone unnoticed
        self.unentered: set[Layer] = set()
        self.backward_calls = 0
        self._are_trained: list[bool] | None = None  # for each argument, or empty if none is
        self._place = 0

    def layer_of(self, graph: Recording, args: Sequence[Any]) -> Layer:
        """The layer that is making this call."""
        if self._are_trained is None:
            trained = [isinstance(arg, torch.nn.Parameter) and arg.requires_grad for arg in args]
            self._are_trained = trained if any(trained) else []
        key: Hashable = None
        if graph.trains and self._are_trained:
            key = tuple(map(id, itertools.compress(args, self._are_trained)))
        elif graph.trains:
            key, self._place = self._place, min(self._place + 1, _MOST_PLACES)
        if (layer := self.layers.get(key)) is not None:
            return layer
        if len(self.layers) >= MOST_LAYERS:
            key, self.is_full = None, True
        if key not in self.layers:
            self.layers[key] = Layer()
            self.unentered.add(self.layers[key])
        return self.layers[key]

    def mark_entered(self, layer: Layer) -> None:
        layer.entered = True
        self.unentered.discard(layer)

    def count_backward_call(self) -> None:
        self.backward_calls += 1
        self._place = 0
