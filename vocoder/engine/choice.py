"""Picks the engine for a device's name."""

import logging

from vocoder.engine.engine import Engine
from vocoder.engine.options import check_options
from vocoder.engine.reference import ReferenceBackend
from vocoder.errors import VocoderError
from vocoder.model import Model

log = logging.getLogger("vocoder")


def open_engine(
    model: Model, *, device: str = "auto", precision: str = "auto", max_streams: int | None = None
) -> Engine:
    check_options(device, precision, max_streams)
    if device == "reference":
        return Engine(ReferenceBackend(model, max_streams or 4))
    if device != "cpu":
        from vocoder.cuda import PersistentWaveNet
        from vocoder.cuda.presence import gpu_present

        if device != "auto":
            return PersistentWaveNet(model, device=device, precision=precision, max_streams=max_streams)
        if gpu_present():
            try:
                return PersistentWaveNet(model, precision=precision, max_streams=max_streams)
            except VocoderError as error:
                log.warning("Running on the CPU, because the GPU cannot be used: %s", error)
    return Engine(ReferenceBackend(model, max_streams or 4))
