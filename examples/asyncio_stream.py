"""An asyncio pipeline that speaks two replies at once, as their mels arrive, and cancels one part of the way through.

python examples/asyncio_stream.py OUTPUT_FOLDER [--model MODEL]
"""

import argparse
import asyncio
import contextlib
import queue
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vocoder import Vocoder


async def speak(voice: Vocoder, pieces: AsyncIterator[np.ndarray]) -> AsyncGenerator[np.ndarray, None]:
    """Audio from mel pieces, without blocking the event loop. Cancelling its reader frees the voice's slot."""
    arrived: queue.SimpleQueue[np.ndarray | None] = queue.SimpleQueue()

    async def feed() -> None:
        try:
            async for piece in pieces:
                arrived.put(piece)
        finally:
            arrived.put(None)  # also on cancellation, since the reading thread may be waiting for a piece

    def received() -> Iterator[np.ndarray]:
        while (piece := arrived.get()) is not None:
            yield piece

    loop, feeder = asyncio.get_running_loop(), asyncio.create_task(feed())
    # A thread for each stream: the loop's default pool has few, and a stream holds one while it waits.
    reader, stream = ThreadPoolExecutor(1), voice.stream(received())
    try:
        while (chunk := await loop.run_in_executor(reader, next, stream, None)) is not None:
            yield chunk
        await feeder  # raises whatever the acoustic model raised
    finally:
        stream.close()  # safe while the thread waits in next()
        feeder.cancel()
        reader.shutdown(wait=False)


async def acoustic_model() -> AsyncIterator[np.ndarray]:
    """Stands in for one that makes ten frames at a time."""
    sentence = np.load(Path(__file__).with_name("mel.npy"))
    for start in range(0, sentence.shape[1], 10):
        await asyncio.sleep(0.02)
        yield sentence[:, start : start + 10]


async def reply(voice: Vocoder, path: Path, speaking: asyncio.Event) -> None:
    heard = [np.empty(0, np.float32)]
    try:
        async with contextlib.aclosing(speak(voice, acoustic_model())) as chunks:
            async for chunk in chunks:
                heard.append(chunk)  # a real pipeline sends it to a sound card or a socket
                speaking.set()
    finally:
        audio = np.concatenate(heard)
        voice.save(path, audio)
        print(f"{path}: {len(audio) / voice.sample_rate:.2f} s")


async def converse(voice: Vocoder, folder: Path) -> None:
    speaking = asyncio.Event()
    whole = asyncio.create_task(reply(voice, folder / "whole.wav", asyncio.Event()))
    interrupted = asyncio.create_task(reply(voice, folder / "interrupted.wav", speaking))
    interrupted.add_done_callback(lambda _: speaking.set())  # in case it fails before it speaks
    await speaking.wait()
    interrupted.cancel()  # the listener talks over it
    with contextlib.suppress(asyncio.CancelledError):
        await interrupted
    await whole


def main() -> None:
    parser = argparse.ArgumentParser(description="Streams two replies, and cancels one.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with Vocoder.load(args.model) as voice:
        asyncio.run(converse(voice, args.folder))


if __name__ == "__main__":
    main()
