"""The public class."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import numpy as np

from vocoder.audio import as_mono, write_audio
from vocoder.audio.delivery import Delivery
from vocoder.backend import coding
from vocoder.backend.options import Sampling, sampling_for
from vocoder.devices import open_engine
from vocoder.errors import InputError, VocoderError, require
from vocoder.files import PathLike
from vocoder.intake.arrays import FRAMES_FIRST
from vocoder.intake.batches import split_batch
from vocoder.intake.mels import Mel, read_mel
from vocoder.mel.analysis import make_mel
from vocoder.mel.choice import choose_recipe
from vocoder.model import Recipe
from vocoder.model.limits import MAX_SAMPLE_RATE, check_integer
from vocoder.model.load import ModelSource, is_folder, load_model
from vocoder.model.recipes import RecipeLike
from vocoder.scheduler.batch import run_batch
from vocoder.scheduler.engine import Engine, as_samples, predict
from vocoder.scheduler.scheduler import Status
from vocoder.scheduler.stream import Stream

if TYPE_CHECKING:
    from vocoder.scheduler.astream import AsyncStream

Key = TypeVar("Key")


class Vocoder:
    """A WaveNet on an engine, made by `load`. Any number of threads may call it at once.

    A mel is a NumPy array or a torch tensor on any device. The same mel and seed give the same audio, however they
    are chunked, batched or threaded. The synthesis calls share these options:

    - `temperature`: 0 is greedy; the default is the model's.
    - `speaker`: a name or a number, for a model that has speakers.
    - `layout`: "bins-first" or "frames-first", where the shape cannot tell.
    - `recipe`, `stats`: what the mel is in, if not the model's own recipe.
    """

    def __init__(self, engine: Any = None, /, **arguments: Any) -> None:
        require(isinstance(engine, Engine), "a Vocoder is made by Vocoder.load(), which takes the model and options")
        self._engine: Engine = engine
        self._arguments = arguments
        self._model = self._engine.model
        self._rate = int(arguments.get("sample_rate") or self._model.sample_rate)

    @classmethod
    def load(
        cls,
        model: ModelSource = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_streams: int | None = None,
        threads: int | None = None,
        max_dilation: int | None = None,
        embed_tanh: bool | None = None,
        sample_rate: int | None = None,
        match_mel: bool | None = None,
    ) -> "Vocoder":
        """A shipped voice's name, a model file, a folder of nv-wavenet's binaries, or what `convert` returns.

        `device` is auto, cuda, cuda:N, cpu or reference. `precision` is auto, float16, float32 or, on the CPU, int8.
        `max_streams` utterances run at once, and more take turns. The CPU kernel spreads them over up to `threads`.
        `sample_rate` is the audio's. It is resampled to that, unless the model is a folder of binaries, which holds no
        rate of its own. `max_dilation` and `embed_tanh` say what else such a folder lacks.
        `match_mel` overrules the model on whether its audio is filtered until its mel is the one given.
        """
        if sample_rate is not None:
            check_integer("sample_rate", sample_rate, 1, MAX_SAMPLE_RATE)
        loading: dict[str, Any] = {"max_dilation": max_dilation, "embed_tanh": embed_tanh, "match_mel": match_mel}
        options: dict[str, Any] = dict(device=device, precision=precision, max_streams=max_streams, threads=threads)
        engine = open_engine(
            load_model(model, sample_rate=sample_rate if is_folder(model) else None, **loading), **options
        )
        source = model
        if isinstance(model, str | os.PathLike) and os.path.exists(model):  # and so is no shipped voice's name
            source = str(Path(model).absolute())
        return cls(engine, model=source, sample_rate=sample_rate, **options, **loading)

    @property
    def engine(self) -> Engine:
        return self._engine

    @property
    def sample_rate(self) -> int:
        """Of the audio that comes out."""
        return self._rate

    @property
    def hop(self) -> int:
        """Samples a frame, at the model's own rate."""
        return self._model.hop

    @property
    def bins(self) -> int:
        """Values in one frame."""
        return self._model.bins

    @property
    def recipe(self) -> Recipe | None:
        """How the model's mels are made, if they are mels."""
        return self._model.recipe

    @property
    def speakers(self) -> tuple[str, ...]:
        return self._model.speakers

    @property
    def device(self) -> str:
        """cuda:N, cpu or reference."""
        return self._engine.device

    @property
    def precision(self) -> str:
        return self._engine.precision

    @property
    def lookahead(self) -> int:
        """Frames by which a stream's audio trails its mel."""
        return self._engine.timing.lookahead

    def synthesize(
        self,
        mel: Any,
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
        parallel: bool = False,
    ) -> np.ndarray:
        """float32 audio that lasts as long as the mel: frames * hop samples, unless it is resampled.

        With `parallel`, a long mel is cut into segments that run side by side. That is many times faster, but the
        audio is not the serial run's.
        """
        self._engine.check()
        sampling = sampling_for(self._model, seed=seed, temperature=temperature, speaker=speaker)
        checked = Mel(self._model, mel, layout=layout, recipe=recipe, stats=stats)
        ((_, audio),) = self._speak([(0, checked, sampling)], parallel)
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
        recipe: RecipeLike | None = None,
        stats: Any = None,
        parallel: bool = False,
    ) -> list[np.ndarray]:
        """Each mel's audio, from a list or from a padded array with its `lengths` in frames.

        `seed`, `temperature` and `speaker` are one for all, or one each. Every item is checked before any is spoken.
        """
        self._engine.check()
        split = split_batch(self._model, mels, lengths=lengths, layout=layout, recipe=recipe)
        choices = {"seed": seed, "temperature": temperature, "speaker": speaker}
        each = {name: _one_each(name, value, len(split)) for name, value in choices.items()}
        items = []
        for index, mel in enumerate(split):
            try:
                sampling = sampling_for(self._model, **{name: values[index] for name, values in each.items()})
                items.append((index, Mel(self._model, mel, layout=FRAMES_FIRST, recipe=recipe, stats=stats), sampling))
            except VocoderError as error:
                raise _naming_item(index, error) from None
        items.sort(key=lambda item: -len(item[1]))  # so that no long one is left to run alone at the end
        audios = {}
        with contextlib.closing(self._speak(items, parallel)) as results:
            for index, audio in results:
                if isinstance(audio, VocoderError):
                    raise _naming_item(index, audio)
                audios[index] = audio
        return [audios[index] for index in range(len(items))]

    def synthesize_each(
        self,
        mels: Iterable[tuple[Key, Any]],
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
        parallel: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> Generator[tuple[Key, np.ndarray | VocoderError], None, None]:
        """From (key, mel) pairs, yields each key with its audio, or with its own error, as that ends.

        Mels are drawn only far enough ahead to keep the engine full, so there may be any number. `progress` is called
        with the model's samples made since its last call. Closing the generator cancels the rest.
        """
        self._engine.check()
        sampling = sampling_for(self._model, seed=seed, temperature=temperature, speaker=speaker)
        check = partial(Mel, self._model, layout=layout, recipe=recipe, stats=stats)
        refused: deque[tuple[Key, VocoderError]] = deque()

        def checked() -> Iterator[tuple[Key, Mel, Sampling]]:
            for key, mel in mels:
                try:
                    yield key, mel if isinstance(mel, Mel) else check(mel), sampling
                except InputError as error:
                    refused.append((key, error))

        with contextlib.closing(self._speak(checked(), parallel, progress)) as results:
            for result in results:
                while refused:
                    yield refused.popleft()
                yield result
        yield from refused

    def stream(
        self,
        mel_chunks: Any,
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
    ) -> Stream:
        """Chunks of audio from an iterable of mel pieces, or from one mel. Joined, they equal `synthesize`'s result.

        The next piece is asked for, on the reading thread, only when all that can be spoken has been handed out.
        """
        self._engine.check()
        sampling = sampling_for(self._model, seed=seed, temperature=temperature, speaker=speaker)
        return Stream(self._engine, sampling, self._rate, mel_chunks, layout=layout, recipe=recipe, stats=stats)

    def astream(
        self,
        mel_chunks: Any,
        *,
        seed: int = 0,
        temperature: float | None = None,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
    ) -> "AsyncStream":
        """`stream` for asyncio, with no thread of its own. The pieces may also come from an asynchronous iterable."""
        from vocoder.scheduler.astream import AsyncStream  # asyncio would lengthen every command's start

        self._engine.check()
        sampling = sampling_for(self._model, seed=seed, temperature=temperature, speaker=speaker)
        return AsyncStream(self._engine, sampling, self._rate, mel_chunks, layout=layout, recipe=recipe, stats=stats)

    def status(self) -> Status:
        """Utterances `running` and `waiting` for a slot, the number of `slots`, and the `samples` made so far."""
        return self._engine.status()

    def predict(
        self,
        mel: Any,
        samples: Any,
        *,
        speaker: int | str | None = None,
        layout: str | None = None,
        recipe: RecipeLike | None = None,
        stats: Any = None,
    ) -> np.ndarray:
        """[len(samples), O / B] raw outputs of the head, with the history forced to `samples`."""
        self._engine.check()
        frames = read_mel(self._model, mel, layout=layout, recipe=recipe, stats=stats)
        return predict(self._engine, sampling_for(self._model, speaker=speaker), frames, samples)

    def mel(self, audio: Any, sample_rate: int, *, recipe: RecipeLike | None = None, stats: Any = None) -> np.ndarray:
        """[bins, frames] in the model's own recipe, or in another, from audio of any rate."""
        return make_mel(audio, sample_rate, *choose_recipe(self._model, recipe, stats))

    def save(self, path: PathLike | BinaryIO, audio: Any, format: str | None = None) -> None:
        """Writes WAV, FLAC or Ogg at `sample_rate`, to a path or a binary file. By default its name tells which."""
        write_audio(path, audio, self.sample_rate, format)

    def encode(self, audio: Any, mel: Any = None, **reading: Any) -> np.ndarray:
        """The network's nearest classes or scalars, for audio at the model's rate.

        A voice with an envelope needs the audio's mel, which `layout`, `recipe` and `stats` may describe.
        """
        frames = None if mel is None else read_mel(self._model, mel, **reading)
        return coding.encode(self._model, as_mono(audio), frames)

    def decode(self, samples: Any, mel: Any = None, **reading: Any) -> np.ndarray:
        """The way back from `encode`. It neither matches the mel nor clips."""
        frames = None if mel is None else read_mel(self._model, mel, **reading)
        return coding.decode(self._model, as_samples(self._model, samples), frames)

    def close(self) -> None:
        """Frees the engine. Calls and streams that other threads are waiting in raise `VocoderError`."""
        self._engine.close()

    def _speak(
        self,
        items: Iterable[tuple[Key, Mel, Sampling]],
        parallel: bool,
        progress: Callable[[int], object] | None = None,
    ) -> Generator[tuple[Key, np.ndarray | VocoderError], None, None]:
        timed = (((key, mel.late), mel, sampling) for key, mel, sampling in items)
        with contextlib.closing(run_batch(self._engine, timed, parallel=parallel, progress=progress)) as results:
            for (key, late), audio in results:
                if isinstance(audio, np.ndarray):
                    audio = Delivery(self._model.sample_rate, self._rate, late).push(audio, last=True)
                yield key, audio

    def __enter__(self) -> "Vocoder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], "Vocoder"], tuple[()]]:
        return partial(type(self).load, **self._arguments), ()

    def __repr__(self) -> str:
        return f"<Vocoder: {self.sample_rate} Hz, {self.device}, {self.precision}, {self._engine.slots} streams>"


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
