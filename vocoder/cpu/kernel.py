"""The structures of kernels/cpu/kernel.h, which explains their fields, and whether that kernel was built."""

import importlib
from ctypes import Structure, c_double, c_int64, c_uint64, c_void_p, sizeof
from typing import Any

PANEL = 64
DENSE, GROUPED, SHARED = range(3)
SAMPLERS = ("softmax", "logistic", "gaussian")


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(c_void_p, "weights bias") + _fields(c_int64, "outputs inputs itemsize")


class Stage(Structure):
    _fields_ = (
        _fields(Matrix, "matrix")
        + _fields(c_int64, "kind unfold taps left groups replicate activation residual")
        + _fields(c_double, "slope")
    )


class Conditioner(Structure):
    _fields_ = _fields(c_void_p, "stages") + _fields(c_int64, "count") + _fields(c_void_p, "commuted")


class Layer(Structure):
    _fields_ = _fields(Matrix, "past newest residual skip") + _fields(c_int64, "dilation history input gated")


class Sampler(Structure):
    _fields_ = _fields(c_int64, "kind draws") + _fields(c_double, "probability_floor log_scale_floor low high")


class Network(Structure):
    _fields_ = (
        _fields(c_int64, "L K R H S M O C E A B")
        + _fields(c_void_p, "embedding embedding_bias gate_bias speaker_bias layers")
        + _fields(Matrix, "hidden output")
        + _fields(Sampler, "sampler")
        + _fields(Conditioner, "conditioner")
        + _fields(c_double, "residual_scale")
        + _fields(c_int64, "embedding_tanh conditioning skip outputs recent window")
    )


class Task(Structure):
    _fields_ = (
        _fields(c_void_p, "state mel forced uniforms samples outputs")
        + _fields(c_int64, "frames offset steps priming position sample speaker")
        + _fields(c_uint64, "seed")
        + _fields(c_double, "temperature")
        + _fields(c_int64, "failed")
    )


def why_unusable() -> str | None:
    try:
        module = importlib.import_module("vocoder.cpu._kernel")
    except ModuleNotFoundError:
        return "was not built"
    except ImportError as error:
        return f"does not load ({error})"
    if sizeof(Stage) + 3 * sizeof(Layer) + 9 * sizeof(Network) + 27 * sizeof(Task) != module.STRUCTURE_BYTES:
        return "was built from older sources"
    return None
