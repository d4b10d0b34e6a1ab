"""Reads a backend's buffers back from device memory, and undoes their padding and tiling."""

import math
from collections.abc import Mapping

import numpy as np

from vocoder.backend.interface import Buffer
from vocoder.cuda.driver import Gpu
from vocoder.cuda.storage import DERIVED, WEIGHT_AXES, Storage


def weight_buffers(gpu: Gpu, storage: Storage, addresses: Mapping[str, int]) -> dict[str, Buffer]:
    buffers = {}
    for name, address in addresses.items():
        sizes, dtype = storage.sizes(name, padded=True), storage.dtype(name)
        tensor = storage.unpack(name, gpu.read(address, sizes, dtype))
        if WEIGHT_AXES[name][0] != "L":
            buffers[name] = Buffer(tensor, address, dtype.name)
            continue
        derived, stride = name in DERIVED, math.prod(sizes[1:]) * dtype.itemsize
        for layer in range(derived, len(tensor)):  # the first layer has nothing to fold
            buffer = Buffer(tensor[layer], address + layer * stride, dtype.name)
            buffers[f"{'derived.' * derived}layers.{layer}.{name}"] = buffer
    return {name: buffers[name] for name in storage.model.tensors() if name in buffers} | buffers


def state_buffers(gpu: Gpu, storage: Storage, address: int, position: int) -> dict[str, Buffer]:
    model, shape = storage.model, storage.model.network.shape
    slot = gpu.read(address, [1], storage.slot)

    def buffer(view: np.ndarray, roll: int = 0) -> Buffer:
        return Buffer(np.roll(view, roll, 0), address + view.ctypes.data - slot.ctypes.data, view.dtype.name)

    buffers = {"conditioning": buffer(slot["conditioning"][0, : shape.C or model.bins])}
    for layer, (start, rows) in enumerate(zip(storage.history_starts, model.network.history_rows, strict=False)):
        history = slot["history"][0, start : start + rows, : shape.R]
        buffers[f"layers.{layer}.history"] = buffer(history, -position % max(rows, 1))
        buffers[f"layers.{layer}.input"] = buffer(slot["input"][0, layer, : shape.R])
        buffers[f"layers.{layer}.gated"] = buffer(slot["gated"][0, layer, : shape.H])
    widths = {"skip": shape.S, "outputs": shape.O, "sample": shape.B}
    return buffers | {name: buffer(slot[name][0, :width]) for name, width in widths.items()}
