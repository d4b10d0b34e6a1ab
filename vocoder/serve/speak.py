"""POST /speak: a whole mel in, and a WAV out as it is made."""

import sys

import numpy as np
from aiohttp import web

from vocoder.audio import wav_header
from vocoder.errors import InputError
from vocoder.serve.exchange import Exchange
from vocoder.serve.failures import Failure, Refusal, too_large
from vocoder.serve.inputs import read_array, read_query
from vocoder.serve.playout import Playout
from vocoder.serve.service import Service

_UPLOADS = 16  # bodies of the largest size, whose bytes may be on their way at once


async def speak(service: Service, exchange: Exchange) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "audio/wav"})
    try:
        await exchange.run(_speak(service, exchange, response))
    except Failure:
        if not response.prepared:
            raise
        exchange.break_off()  # an orderly end would pass part of the audio off as the whole
    return response


async def _speak(service: Service, exchange: Exchange, response: web.StreamResponse) -> None:
    async def begin() -> None:
        """As late as can be, while a failure can still have its status."""
        if not response.prepared:
            for warning in exchange.warnings:
                response.headers.add("Vocoder-Warning", warning.encode("unicode_escape").decode())
            await response.prepare(exchange.request)
            await response.write(wav_header(sys.maxsize, service.voice.sample_rate))

    async def send(pcm: bytes) -> None:
        await begin()
        await response.write(pcm)

    options = read_query(exchange.request.query)
    service.admission.check()  # before the upload, but with no place until after it, so that a stalled one holds none
    mel = await _upload(service, exchange)
    with service.admission.place():
        await Playout(service, exchange, send).play(service.voice.astream(mel, **options, **service.intake))
    with exchange.awaiting("its audio to be read"):
        await begin()
        await response.write_eof()


async def _upload(service: Service, exchange: Exchange) -> np.ndarray:
    request, max_bytes, body = exchange.request, service.settings.max_bytes, bytearray()
    if (request.content_length or 0) > max_bytes:
        raise too_large("the body", max_bytes)
    try:
        with exchange.awaiting("the end of the body"):
            async for block in request.content.iter_any():
                body += block
                service.uploading += len(block)
                if len(body) > max_bytes:
                    raise too_large("the body", max_bytes)
                if service.uploading > _UPLOADS * max_bytes:
                    raise Refusal("memory", "too many bodies are on their way")
    except web.RequestPayloadError as error:
        raise InputError(f"the body cannot be read: {error!s:.200}") from None
    finally:
        service.uploading -= len(body)
    return read_array(body, "the body")
