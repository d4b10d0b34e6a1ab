"""A kernel's source for one model: the files in kernels/cuda, and a header of numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vocoder.backend.sampling import LOGISTIC_MARGIN
from vocoder.cuda.plans import Kernel
from vocoder.cuda.storage import Storage
from vocoder.files import shipped

SIDE_THREADS = 128  # of a block of any kernel but the network's
TILE = 8  # steps that a thread of the conditioner takes
CLEARING_BLOCKS = 4  # for a slot


class Source(NamedTuple):
    main: str  # the name of one of the files
    files: Mapping[str, str]
    architecture_suffix: str = ""


class Program(NamedTuple):
    source: Source
    kernels: Mapping[str, Kernel]


def read_source(kernel: str, config: str = "", architecture_suffix: str = "") -> Source:
    folder, main = shipped("kernels") / "cuda", f"{kernel}.cu"
    files = {path.name: path.read_text("utf-8") for path in (folder / main, *sorted(folder.glob("*.cuh")))}
    return Source(main, files | {"config.h": config}, architecture_suffix)


def model_config(storage: Storage, kernels: Iterable[str], constants: Mapping[str, float]) -> str:
    """config.h, for the kernels of those names, with `constants` besides the plan's and the model's."""
    model, plan = storage.model, storage.plan
    network, sampler, decoder = model.network, model.network.sampler, model.decoder
    shape = network.shape
    integers: dict[str, float] = plan.shape._asdict() | dict(plan.constants) | {
        "LAYERS": shape.L, "GATED": shape.H, "OUTPUTS": shape.O,  # before padding
        "CONDITIONING": storage.conditioning, "SPEAKERS": len(model.speakers), "HISTORY_ROWS": storage.history_rows,
        "EMBEDDING_TANH": network.embedding_tanh, "PRIMING_STEPS": network.priming,
        "SAMPLER": ("softmax", "logistic", "gaussian").index(sampler.kind), "DRAWS": sampler.draws,
        "HALF_WEIGHTS": plan.precision == "float16", "HALF_ACTIVATIONS": storage.activation == np.float16,
        "HISTORIES_ARE_POWERS_OF_2": not any(rows & (rows - 1) for rows in (*network.history_rows, shape.K - 1)),
        **{f"{name}_ROOM": room for name, room in storage.rooms.items()},
        "SLOT_BYTES": storage.slot.itemsize, "THREADS": plan.kernel.threads, "SHARED_BYTES": plan.kernel.shared_bytes,
        "SIDE_THREADS": SIDE_THREADS, "TILE": TILE, "CLEARING_BLOCKS": CLEARING_BLOCKS,
    }  # fmt: skip
    floats = {
        "RESIDUAL_SCALE": network.residual_scale, "PROBABILITY_FLOOR": sampler.probability_floor,
        "LOG_SCALE_FLOOR": sampler.log_scale_floor, "LOWEST": sampler.low, "HIGHEST": sampler.high,
        "LOGISTIC_MARGIN": LOGISTIC_MARGIN, "MU": decoder.mu, "EMPHASIS": decoder.emphasis, "GAIN": decoder.gain,
    }  # fmt: skip
    for name, value in constants.items():
        (floats if isinstance(value, float) else integers)[name] = value
    if shape.A:
        start = np.array([-1 if sample is None else sample for sample in network.start], np.int32)
    else:
        start = np.array([sample or 0 for sample in network.start], np.float32)
    lines = [
        *(f"constexpr {'long long' if name.endswith('_BYTES') else 'int'} {name} = {int(value)};"
          for name, value in integers.items()),
        *(f"constexpr float {name} = {float(np.float32(value)).hex()}f;" for name, value in floats.items()),
        _table("DILATIONS", storage.dilations),
        _table("HISTORY_STARTS", storage.history_starts),
        _table("START", start.view(np.int32).tolist()),
        "#define CLUSTER_ATTRIBUTE" + (" __cluster_dims__(CLUSTER, 1, 1)" if plan.kernel.cluster > 1 else ""),
        f"#define ENVELOPED {model.envelope is not None:d}",
        f"#define MATCHED {model.match_mel:d}",
        *(f"#define USES_{name}" for name in kernels),
    ]  # fmt: skip
    return "\n".join(lines) + "\n"


def _table(name: str, values: Sequence[int]) -> str:
    return f"__constant__ int {name}[] = {{{', '.join(str(int(value)) for value in values)}}};"
