"""Sends a mel to `vocoder serve` in pieces, and writes the PCM to standard output: stream_client.py URL MEL"""

import asyncio
import io
import sys

import aiohttp
import numpy as np


async def send(socket: aiohttp.ClientWebSocketResponse, mel: np.ndarray) -> None:
    for start in range(0, mel.shape[1], 20):  # as an acoustic model would make them
        np.save(piece := io.BytesIO(), mel[:, start : start + 20])
        await socket.send_bytes(piece.getvalue())
    await socket.send_str("end")


async def main(url: str, path: str) -> bool:
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        sending = asyncio.create_task(send(socket, np.load(path)))
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY:
                sys.stdout.buffer.write(message.data)
            else:
                print(message.data, file=sys.stderr)  # the rate, warnings, and last the count of samples or an error
        sending.cancel()
        return socket.close_code == aiohttp.WSCloseCode.OK


sys.exit(not asyncio.run(main(*sys.argv[1:])))
