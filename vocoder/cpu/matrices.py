"""Packs matrices into the kernel's panels, and unpacks them. See `Matrix` in kernels/cpu/kernel.h."""

import numpy as np

from vocoder.backend import int8
from vocoder.cpu.kernel import PANEL, WIDEST


def padded(count: int, unit: int = PANEL) -> int:
    return -(-count // unit) * unit


def pad(vectors: np.ndarray) -> np.ndarray:
    wide = np.zeros((*vectors.shape[:-1], padded(vectors.shape[-1])), np.float32)
    wide[..., : vectors.shape[-1]] = vectors
    return wide


def float_panels(matrices: np.ndarray) -> np.ndarray:
    """[..., outputs, inputs] to [..., panels, inputs, PANEL]."""
    *stack, outputs, inputs = matrices.shape
    tall = np.zeros((*stack, padded(outputs), inputs), matrices.dtype)
    tall[..., :outputs, :] = matrices
    return tall.reshape(*stack, -1, PANEL, inputs).swapaxes(-1, -2)


def integer_panels(matrices: int8.Matrix, input_offset: int) -> np.ndarray:
    """[..., outputs, inputs] to [..., panels] of `IntegerPanel`."""
    *stack, outputs, inputs = matrices.integers.shape
    quads = padded(inputs, WIDEST) // 4
    tall = np.zeros((*stack, padded(outputs), 4 * quads), np.int8)
    tall[..., :outputs, :inputs] = matrices.integers
    fields = [("scales", np.float32, PANEL), ("starts", np.int32, PANEL), ("weights", np.int8, (quads, PANEL, 4))]
    panels = np.zeros((*stack, padded(outputs) // PANEL), fields)
    panels["scales"] = pad(matrices.scales).reshape(*stack, -1, PANEL)
    panels["starts"] = -input_offset * tall.sum(-1, np.int32).reshape(*stack, -1, PANEL)
    panels["weights"] = tall.reshape(*stack, -1, PANEL, quads, 4).swapaxes(-2, -3)
    return panels


def holds_integers(panels: np.ndarray) -> bool:
    return panels.dtype.names is not None


def from_panels(panels: np.ndarray, outputs: int, inputs: int) -> np.ndarray:
    """Unpacks either kind of panel to [..., outputs, inputs]. Integers are multiplied by their scales."""
    if not holds_integers(panels):
        return panels.swapaxes(-1, -2).reshape(*panels.shape[:-3], -1, inputs)[..., :outputs, :]
    stack, rows = panels.shape[:-1], panels.shape[-1] * PANEL
    integers = panels["weights"].swapaxes(-2, -3).reshape(*stack, rows, -1)
    return int8.Matrix(integers, panels["scales"].reshape(*stack, rows)).values()[..., :outputs, :inputs]
