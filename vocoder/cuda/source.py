"""A kernel's source for one model: the files in kernels/cuda, and a header of numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vocoder.cuda.layout import Layout
from vocoder.engine.sampling import LOGISTIC_MARGIN
from vocoder.files import shipped

STAGE_KERNELS = ("condition_1", "condition_4")
STAGE_THREADS, STAGE_TILE = 128, 8


class Source(NamedTuple):
    main: str  # the name of one of the files
    files: Mapping[str, str]


def read_source(kernel: str, config: str = "") -> Source:
    folder, main = shipped("kernels") / "cuda", f"{kernel}.cu"
    files = {path.name: path.read_text("utf-8") for path in (folder / main, *sorted(folder.glob("*.cuh")))}
    return Source(main, files | {"config.h": config})


def model_source(layout: Layout) -> Source:
    model, plan = layout.model, layout.plan
    network, sampler, decoder = model.network, model.network.sampler, model.decoder
    shape = network.shape
    integers = plan.shape._asdict() | dict(plan.constants) | {
        "LAYERS": shape.L, "GATED": shape.H, "OUTPUTS": shape.O,  # before padding
        "CONDITIONING": layout.conditioning, "SPEAKERS": len(model.speakers), "HISTORY_ROWS": layout.history_rows,
        "EMBEDDING_TANH": network.embedding_tanh, "PRIMING_STEPS": network.priming,
        "SAMPLER": ("softmax", "logistic", "gaussian").index(sampler.kind), "DRAWS": sampler.draws,
        "HALF_WEIGHTS": plan.precision == "float16", "HALF_ACTIVATIONS": layout.activation == np.float16,
        "THREADS": plan.threads, "BLOCKS": plan.blocks, "CLUSTER": plan.cluster,
        "SLOT_BYTES": layout.slot.itemsize, "SHARED_BYTES": plan.shared_bytes, "MAILBOX_BYTES": plan.mailbox_bytes,
        "STAGE_THREADS": STAGE_THREADS, "TILE": STAGE_TILE,
    }  # fmt: skip
    floats = {
        "RESIDUAL_SCALE": network.residual_scale, "PROBABILITY_FLOOR": sampler.probability_floor,
        "LOG_SCALE_FLOOR": sampler.log_scale_floor, "LOWEST": sampler.low, "HIGHEST": sampler.high,
        "LOGISTIC_MARGIN": LOGISTIC_MARGIN, "MU": decoder.mu, "EMPHASIS": decoder.emphasis, "GAIN": decoder.gain,
    }  # fmt: skip
    if shape.A:
        start = np.array([-1 if sample is None else sample for sample in network.start], np.int32)
    else:
        start = np.array([sample or 0 for sample in network.start], np.float32)
    lines = [
        *(f"constexpr {'long long' if name.endswith('_BYTES') else 'int'} {name} = {int(value)};"
          for name, value in integers.items()),
        *(f"constexpr float {name} = {float(np.float32(value)).hex()}f;" for name, value in floats.items()),
        _table("DILATIONS", layout.dilations),
        _table("HISTORY_STARTS", layout.history_starts),
        _table("START", start.view(np.int32).tolist()),
        "#define CLUSTER_ATTRIBUTE" + (" __cluster_dims__(CLUSTER, 1, 1)" if plan.cluster > 1 else ""),
    ]  # fmt: skip
    return read_source(plan.kernel, "\n".join(lines) + "\n")


def _table(name: str, values: Sequence[int]) -> str:
    return f"__constant__ int {name}[] = {{{', '.join(str(int(value)) for value in values)}}};"
