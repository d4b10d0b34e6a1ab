# Sends a mel's pieces to `vocoder serve`, and writes the PCM to standard output: stream_client.py URL PIECE.npy ...
import asyncio
import sys
from pathlib import Path

import aiohttp


async def speak(url: str, pieces: list[bytes]) -> bool:
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        asyncio.gather(*map(socket.send_bytes, pieces), socket.send_str("end"), return_exceptions=True)
        async for message in socket:  # while those go out in order. If the server refuses one, it says why here.
            if message.type is aiohttp.WSMsgType.BINARY:
                sys.stdout.buffer.write(message.data)
            else:
                print(message.data, file=sys.stderr)  # the rate, warnings, and last the count of samples or an error
        return socket.close_code == aiohttp.WSCloseCode.OK


sys.exit(not asyncio.run(speak(sys.argv[1], [Path(name).read_bytes() for name in sys.argv[2:]])))
