"""Speaks a padded batch, as an acoustic model returns one, and writes each utterance to a WAV file.

python examples/padded_batch.py OUTPUT_FOLDER [--model MODEL]
"""

import argparse
from pathlib import Path

import numpy as np

from vocoder import Vocoder


def acoustic_model() -> tuple[np.ndarray, list[int]]:
    """Stands in for Tacotron 2 or FastSpeech 2: [batch, bins, frames] padded with zeros, and each item's frames.

    Theirs are torch tensors, which can be passed as they are, from any device.
    """
    sentence = np.load(Path(__file__).with_name("mel.npy"))
    bins, frames = sentence.shape
    lengths = [frames, frames // 2, frames * 3 // 4]
    mels = np.zeros((len(lengths), bins, frames), np.float32)
    for padded, length in zip(mels, lengths, strict=True):
        padded[:, :length] = sentence[:, :length]
    return mels, lengths


def main() -> None:
    parser = argparse.ArgumentParser(description="Speaks a padded batch of mels.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    mels, lengths = acoustic_model()
    with Vocoder.load(args.model) as voice:
        # Without `lengths` the padding would be spoken too, as silence.
        audios = voice.synthesize_batch(mels, lengths=lengths)
        for index, audio in enumerate(audios):
            path = args.folder / f"utterance-{index}.wav"
            voice.save(path, audio)
            print(f"{path}: {len(audio) / voice.sample_rate:.2f} s")


if __name__ == "__main__":
    main()
