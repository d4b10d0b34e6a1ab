"""Settings of published models, for those whose own are in no file, or in one that has been lost."""

from typing import Any

_R9Y9_MIXTURE = {"layers": 24, "stacks": 4, "input_type": "raw", "legacy": True, "hop_size": 256}

# Each is the family that it suits, and settings under that family's names.
PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    # Its hparams.py describes r9y9's mels, but the model was trained on those of its own make_spect.py.
    "autovc": ("r9y9", _R9Y9_MIXTURE | {"sample_rate": 16_000, "recipe": "autovc"}),
    "r9y9-ljspeech": ("r9y9", _R9Y9_MIXTURE | {"sample_rate": 22_050}),
    # Trained at commit b1a1076, which adds 0.01 to each band before the logarithm.
    "r9y9-cmu-arctic": ("r9y9", _R9Y9_MIXTURE | {"sample_rate": 16_000, "addend": 0.01}),
    "espnet-ljspeech-softmax": ("kan-bayashi", {"sample_rate": 22_050}),
    "nv-wavenet": (
        "nv-wavenet",
        {"sample_rate": 16_000, "max_dilation": 128, "upsamp_stride": 200, "filter_length": 800, "win_length": 800},
    ),
}
