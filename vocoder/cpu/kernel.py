"""The structures of kernels/cpu/kernel.h, which explains their fields, and whether that kernel was built."""

import importlib
from ctypes import Structure, c_double, c_int64, c_uint64, c_void_p, sizeof
from typing import Any

PANEL, WIDEST, GROUP = 64, 16, 16
FLOAT32, FLOAT16, UNFUSED, INT8 = range(4)
DENSE, GROUPED, SHARED = range(3)
SAMPLERS = ("softmax", "logistic", "gaussian")


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(c_void_p, "weights bias") + _fields(c_int64, "outputs inputs format")


class Stage(Structure):
    _fields_ = (
        _fields(Matrix, "matrix")
        + _fields(c_int64, "kind unfold taps left groups replicate activation residual")
        + _fields(c_double, "slope")
    )


class Conditioner(Structure):
    _fields_ = _fields(c_void_p, "stages") + _fields(c_int64, "count interpolates") + _fields(Matrix, "projection")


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
        + _fields(c_int64, "embedding_tanh int8 block conditioning skip outputs recent")
    )


class Filter(Structure):
    _fields_ = _fields(c_void_p, "taps") + _fields(c_int64, "count tail")


class Decoder(Structure):
    _fields_ = (
        _fields(c_void_p, "table")
        + _fields(Filter, "synthesis mlsa")
        + _fields(c_double, "mu emphasis gain")
        + _fields(c_int64, "emphasised")
    )


class Levels(Structure):
    _fields_ = (
        _fields(c_void_p, "slope intercept")
        + _fields(c_int64, "bins logarithm power")
        + _fields(c_double, "floor lowest highest")
    )


class Envelope(Structure):
    _fields_ = _fields(Matrix, "filters") + _fields(c_int64, "centre tail") + _fields(c_double, "silence bound")


class Sparse(Structure):
    _fields_ = _fields(c_void_p, "starts columns weights")


class Transform(Structure):
    _fields_ = _fields(c_void_p, "roots twiddles places") + _fields(c_int64, "size")


class Matcher(Structure):
    _fields_ = (
        _fields(c_void_p, "taper fade")
        + _fields(Sparse, "bands spread")
        + _fields(Transform, "transform")
        + _fields(c_int64, "start length lag delay held samples mean")
        + _fields(c_double, "dc_rate epsilon addend most_gain")
    )


class Finisher(Structure):
    _fields_ = (
        _fields(Decoder, "decoder")
        + _fields(Levels, "levels")
        + _fields(Envelope, "envelope")
        + _fields(Matcher, "matcher")
        + _fields(c_int64, "hop priming")
    )


class Program(Structure):
    _fields_ = _fields(Network, "network") + _fields(Finisher, "finisher")


class Task(Structure):
    _fields_ = (
        _fields(c_void_p, "state mel forced uniforms samples outputs audio")
        + _fields(c_int64, "frames offset steps flags position sample speaker audio_samples")
        + _fields(c_uint64, "seed")
        + _fields(c_double, "temperature")
        + _fields(c_int64, "failed")
    )


def why_unusable() -> str | None:
    """Completes the sentence "The CPU kernel ...", or is None if the kernel can be used."""
    try:
        module = importlib.import_module("vocoder.cpu._kernel")
    except ModuleNotFoundError:
        return "was not built"
    except ImportError as error:
        return f"does not load ({error})"
    if sizeof(Stage) + 3 * sizeof(Layer) + 9 * sizeof(Program) + 27 * sizeof(Task) != module.STRUCTURE_BYTES:
        return "was built from older sources"
    return None
