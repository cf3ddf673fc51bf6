"""An array seen as a batch of images."""

import math
from typing import NamedTuple

from tensordbg.tensors import heat
from tensordbg.tensors.lazy import Array, np

_COLOUR_CHANNELS = (1, 3, 4)


class Tile(NamedTuple):
    # By axis of the array.
    index_: dict[int, int]
    # Height, width and channel.
    elements: Array


class Images:
    def __init__(self, array: Array, channels: str) -> None:
        """The channels are "first", "last" or "none", or else guessed. Too many for a colour become tiles."""
        if array.ndim < 2:
            raise ValueError("An image needs at least two axes.")
        self.channels = "none" if array.ndim == 2 else channels or _guess(array.shape)
        axis = {"first": array.ndim - 3, "last": array.ndim - 1}.get(self.channels)
        others = [n for n in range(array.ndim) if n != axis]
        self._batch_axes = others[:-2]
        if axis is not None and array.shape[axis] in _COLOUR_CHANNELS:
            self._array = array.transpose([*others, axis])
        else:
            self._batch_axes += [] if axis is None else [axis]
            self._array = array.transpose([*self._batch_axes, *others[-2:]])[..., None]
        self.count = math.prod(self._array.shape[:-3])
        self.height, self.width = self._array.shape[-3:-1]

    def tile(self, number: int) -> Tile:
        index = tuple(map(int, np.unravel_index(number, self._array.shape[:-3]))) if self._batch_axes else ()
        return Tile(dict(zip(self._batch_axes, index, strict=True)), self._array[index])


def pixels(tile: Tile, side: int, black: float, white: float) -> tuple[Array, Array]:
    """Red, green, blue and opacity, at most `side` each way; and each pixel's mark."""
    block = max(heat.block_for(tile.elements.shape[:2], (side, side)))
    channels = [heat.reduce(each, (block, block)) for each in np.moveaxis(tile.elements, -1, 0)]
    levels = [heat.levels(each.means, black, white, 255) for each in channels]
    colours = levels * 3 if len(levels) == 1 else levels
    opaque = [np.full_like(levels[0], 255)] * (4 - len(colours))
    return np.stack([*colours, *opaque], axis=-1), np.maximum.reduce([each.marks for each in channels])


def _guess(shape: tuple[int, ...]) -> str:
    if shape[-1] in _COLOUR_CHANNELS:
        return "last"
    if shape[-3] in _COLOUR_CHANNELS:
        return "first"
    return "last" if len(shape) > 3 and shape[-3] == shape[-2] != shape[-1] else "none"
