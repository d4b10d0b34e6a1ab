"""The public class."""

import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Sized
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vocoder.audio import as_mono, write_audio
from vocoder.engine.choice import open_engine
from vocoder.engine.engine import Engine, as_samples, new_utterance, predict, slots_of
from vocoder.errors import VocoderError, require
from vocoder.files import PathLike
from vocoder.mel.analysis import mel_for
from vocoder.mel.batches import split_batch
from vocoder.mel.intake import Mel, read_mel
from vocoder.model.load import ModelSource, load_model
from vocoder.scheduler.batch import Item, Key, run_batch
from vocoder.scheduler.rounds import Scheduler
from vocoder.scheduler.stream import Stream


class Vocoder:
    """A WaveNet on an engine, made by `load`. Any number of threads may call it at once.

    A mel is a NumPy array or a torch tensor on any device. The same mel and seed give the same audio, however they
    are chunked, batched or threaded. The three synthesis calls share these options:

    - `temperature`: 0 is greedy; the default is the model's.
    - `speaker`: a name or a number, for a model that has speakers.
    - `layout`: "bins-first" or "frames-first", where the shape cannot tell.
    - `recipe`, `stats`: what the mel is in, if not the model's own recipe.
    """

    def __init__(self, engine: Any = None, /, **arguments: Any) -> None:
        require(isinstance(engine, Engine), "a Vocoder is made by Vocoder.load(), which takes the model and options")
        self._engine: Engine = engine
        self._arguments = arguments
        self._model = slots_of(engine).model
        self._scheduler = Scheduler(slots_of(engine))

    @classmethod
    def load(
        cls,
        model: ModelSource = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_streams: int | None = None,
        max_dilation: int | None = None,
        embed_tanh: bool | None = None,
        sample_rate: int | None = None,
    ) -> "Vocoder":
        """A model file, a folder of nv-wavenet's binaries, or what `convert` returns; by default, the shipped voice.

        `device` is auto, cuda, cuda:N, cpu or reference. `precision` is auto, float16 or float32.
        `max_streams` utterances run at once, and more take turns. The last three describe a folder of binaries.
        """
        folder: dict[str, Any] = {"max_dilation": max_dilation, "embed_tanh": embed_tanh, "sample_rate": sample_rate}
        options: dict[str, Any] = {"device": device, "precision": precision, "max_streams": max_streams}
        engine = open_engine(load_model(model, **folder), **options)
        source = str(Path(model).absolute()) if isinstance(model, str | os.PathLike) else model
        return cls(engine, model=source, **options, **folder)

    @property
    def engine(self) -> Engine:
        return self._engine

    @property
    def sample_rate(self) -> int:
        return self._model.sample_rate

    @property
    def hop(self) -> int:
        """Samples a frame."""
        return self._model.hop

    @property
    def lookahead(self) -> int:
        """Frames by which a stream's audio trails its mel."""
        return self._model.lookahead

    def synthesize(
        self,
        mel: Any,
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: str | None = None,
        stats: Any = None,
    ) -> np.ndarray:
        """float32 audio of frames * hop samples."""
        item = prepare(
            self, mel, seed=seed, temperature=temperature, speaker=speaker, layout=layout, recipe=recipe, stats=stats
        )
        ((_, audio),) = run_batch(self._scheduler, [(0, item)])
        if isinstance(audio, VocoderError):
            raise audio
        return audio

    def synthesize_batch(
        self,
        mels: Any,
        *,
        lengths: Any = None,
        seed: int | Iterable[int] = 0,
        temperature: float | Iterable[float] | None = None,
        speaker: int | str | Iterable[int | str] | None = None,
        layout: str | None = None,
        recipe: str | None = None,
        stats: Any = None,
    ) -> list[np.ndarray]:
        """Each mel's audio, from a list or from a padded array with its `lengths` in frames.

        `seed`, `temperature` and `speaker` are one for all, or one each. Every item is checked before any is spoken.
        """
        self._scheduler.check()
        split = split_batch(self._model, mels, lengths=lengths, layout=layout, recipe=recipe)
        choices = {"seed": seed, "temperature": temperature, "speaker": speaker}
        each = {name: _one_each(name, value, len(split)) for name, value in choices.items()}
        items = []
        for index, (mel, its_layout) in enumerate(split):
            try:
                utterance = new_utterance(self._model, **{name: values[index] for name, values in each.items()})
                items.append(Item(utterance, Mel(self._model, mel, layout=its_layout, recipe=recipe, stats=stats)))
            except VocoderError as error:
                raise _naming_item(index, error) from None
        # Longest first, so that no long item is left to run alone at the end.
        longest_first = sorted(enumerate(items), key=lambda numbered: -len(numbered[1].mel))
        audios = {}
        with contextlib.closing(run_batch(self._scheduler, longest_first)) as results:
            for index, audio in results:
                if isinstance(audio, VocoderError):
                    raise _naming_item(index, audio)
                audios[index] = audio
        return [audios[index] for index in range(len(items))]

    def stream(
        self,
        mel_chunks: Any,
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: str | None = None,
        stats: Any = None,
    ) -> Stream:
        """Chunks of audio from an iterable of mel pieces, or from one mel. Joined, they equal `synthesize`'s result.

        The next piece is asked for, on the reading thread, only when all that can be spoken has been handed out.
        """
        self._scheduler.check()
        utterance = new_utterance(self._model, seed=seed, temperature=temperature, speaker=speaker)
        return Stream(self._scheduler, utterance, mel_chunks, layout=layout, recipe=recipe, stats=stats)

    def predict(
        self,
        mel: Any,
        samples: Any,
        *,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: str | None = None,
        stats: Any = None,
    ) -> np.ndarray:
        """[len(samples), O] raw outputs of the head, with the history forced to `samples`."""
        self._scheduler.check()
        frames = read_mel(self._model, mel, layout=layout, recipe=recipe, stats=stats)
        return predict(self._scheduler.slots, new_utterance(self._model, speaker=speaker), frames, samples)

    def mel(self, audio: Any, sample_rate: int) -> np.ndarray:
        """[bins, frames] in the model's own recipe, from audio of any rate."""
        return mel_for(self._model, audio, sample_rate)

    def save(self, path: PathLike, audio: Any) -> None:
        """Writes WAV, FLAC or Ogg, by the extension, at the model's rate."""
        write_audio(path, audio, self.sample_rate)

    def encode(self, audio: Any) -> np.ndarray:
        """The network's nearest classes or scalars, for audio at the model's rate."""
        return self._model.decoder.encode(as_mono(audio))

    def decode(self, samples: Any) -> np.ndarray:
        """The way back from `encode`. It does not clip."""
        return self._model.decoder.decode(as_samples(self._model, samples))

    def close(self) -> None:
        """Frees the engine. Calls and streams that other threads are waiting in raise `VocoderError`."""
        self._scheduler.close()

    def __enter__(self) -> "Vocoder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], "Vocoder"], tuple[()]]:
        return partial(type(self).load, **self._arguments), ()

    def __repr__(self) -> str:
        backend = self._scheduler.slots.backend
        return f"<Vocoder: {self.sample_rate} Hz, {backend.device}, {backend.precision}, {backend.slots} streams>"


def prepare(
    voice: Vocoder,
    mel: Any,
    *,
    seed: int = 0,
    temperature: float | None = None,
    speaker: int | str | None = None,
    **reading: Any,
) -> Item:
    """For the command line: checks one mel with `synthesize`'s options, raising and warning as that does."""
    voice._scheduler.check()
    utterance = new_utterance(voice._model, seed=seed, temperature=temperature, speaker=speaker)
    return Item(utterance, Mel(voice._model, mel, **reading))


def synthesize_each(
    voice: Vocoder, items: Iterable[tuple[Key, Item]], progress: Callable[[int], object] | None = None
) -> Generator[tuple[Key, np.ndarray | VocoderError], None, None]:
    """For the command line: takes (any key, what `prepare` made), and yields (key, audio or error) as each ends.

    `items` is drawn lazily, so memory is bounded over any number of files. One will have `len(item.mel) * voice.hop`
    samples, and `progress` is called with the number of samples made since its last call. A failure of the engine
    itself is raised.
    """
    return run_batch(voice._scheduler, items, progress)


def _one_each(name: str, value: Any, count: int) -> list[Any]:
    plain = value.tolist() if hasattr(value, "tolist") else value  # arrays and tensors, of no dimensions too
    if isinstance(plain, str | bytes) or not isinstance(plain, Iterable):
        return [plain] * count
    values = list(itertools.islice(plain, count + 1))
    found = len(plain) if isinstance(plain, Sized) else len(values)
    require(found == count, f"there are {count} mels, but {name} has {found} values; give one for all, or one each")
    return values


def _naming_item(index: int, error: VocoderError) -> VocoderError:
    return type(error)(f"item {index} of the batch: {error}")
