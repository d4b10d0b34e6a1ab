"""The GPU engine's public class."""

from vocoder.cuda.backend import CudaBackend
from vocoder.cuda.driver import open_gpu
from vocoder.engine.options import check_options
from vocoder.errors import require
from vocoder.model.load import ModelSource, load_model
from vocoder.scheduler.engine import Engine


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
        check_options(device, precision, max_streams)
        require(device not in ("cpu", "reference"), f"PersistentWaveNet needs a GPU; Vocoder.load takes {device!r}")
        model = load_model(model_or_path, max_dilation=max_dilation, embed_tanh=embed_tanh, sample_rate=sample_rate)
        super().__init__(CudaBackend(model, open_gpu(device), precision, max_streams))
