"""Opens the engine for a device's name."""

import logging
import threading
import warnings

from vocoder.backend.int8_reference import reference_for
from vocoder.backend.interface import Backend
from vocoder.backend.options import check_options
from vocoder.cpu.kernel import why_unusable
from vocoder.cuda.presence import gpu_present, start_context
from vocoder.errors import VocoderError, VocoderWarning, require
from vocoder.model import Model
from vocoder.model.load import ModelSource, load_model
from vocoder.scheduler.engine import Engine

log = logging.getLogger("vocoder")


class PersistentWaveNet(Engine):
    """Allocates every buffer, loads the weights and copies them to the GPU. It allocates nothing there afterwards.

    `model_or_path` is a model, its file, a shipped voice's name or a folder of nv-wavenet's binaries.
    The last three options say what such a folder cannot.
    """

    def __init__(
        self,
        model_or_path: ModelSource = None,
        *,
        device: str = "cuda",
        precision: str = "auto",
        max_streams: int | None = None,
        max_dilation: int | None = None,
        embed_tanh: bool | None = None,
        sample_rate: int | None = None,
    ) -> None:
        from vocoder.cuda.backend import CudaBackend  # a run on the CPU need not wait for these
        from vocoder.cuda.driver import open_gpu

        check_options(device, precision, max_streams)
        require(device not in ("cpu", "reference"), f"PersistentWaveNet needs a GPU; Vocoder.load takes {device!r}")
        model = load_model(model_or_path, max_dilation=max_dilation, embed_tanh=embed_tanh, sample_rate=sample_rate)
        super().__init__(CudaBackend(model, open_gpu(device), precision, max_streams))


def open_engine(
    model: Model,
    *,
    device: str = "auto",
    precision: str = "auto",
    max_streams: int | None = None,
    threads: int | None = None,
    gpu: int = 0,
) -> Engine:
    """`gpu` is the one that "auto" and "cuda" mean. `threads` are the CPU kernel's, and so is int8."""
    check_options(device, precision, max_streams, threads)
    if device == "reference":
        return Engine(_reference(model, precision, max_streams))
    if device.startswith("cuda"):
        return _gpu_engine(model, f"cuda:{gpu}" if device == "cuda" else device, precision, max_streams)
    if device == "auto" and precision != "int8" and gpu_present():
        try:
            return _gpu_engine(model, f"cuda:{gpu}", precision, max_streams)
        except VocoderError as error:
            log.warning("Running on the CPU, because the GPU cannot be used: %s", error)
    return Engine(_cpu_backend(model, precision, max_streams, threads))


def warm_up(device: str) -> None:
    """CUDA takes a second to start, and can do so while the caller reads its inputs."""
    kind, _, index = device.partition(":")
    if kind in ("auto", "cuda") and (index or "0").isdecimal():
        threading.Thread(target=start_context, args=(int(index or 0),), name="vocoder-warm-up").start()


def streams_for(model: Model, device: str, precision: str, utterances: int, samples: int) -> int | None:
    """The `max_streams` that would end so many utterances of so many samples soonest. None for the default."""
    check_options(device, precision, None)
    if device in ("cpu", "reference") or precision == "int8" or not gpu_present():
        return None
    from vocoder.cuda.sizing import streams_for_job

    try:
        return streams_for_job(model, device, precision, utterances, samples // model.network.bands)
    except VocoderError:  # opening the engine will meet it again, and knows what to do
        return None


def _gpu_engine(model: Model, device: str, precision: str, max_streams: int | None) -> Engine:
    return PersistentWaveNet(model, device=device, precision=precision, max_streams=max_streams)


def _cpu_backend(model: Model, precision: str, max_streams: int | None, threads: int | None) -> Backend:
    if reason := why_unusable():
        warnings.warn(
            f"the CPU kernel {reason}, so the far slower NumPy reference runs; install a C compiler (GCC or Clang) and "
            "Python's headers, then install vocoder again (in a checkout: pip install -e .)",
            VocoderWarning,
            stacklevel=4,  # the caller of Vocoder.load
        )
        return _reference(model, precision, max_streams)
    from vocoder.cpu.backend import CpuBackend

    return CpuBackend(model, precision, max_streams, threads=threads)


def _reference(model: Model, precision: str, max_streams: int | None) -> Backend:
    return reference_for(model, precision, max_streams or 4)
