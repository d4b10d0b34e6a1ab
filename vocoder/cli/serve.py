"""Speak the mels that callers send, over HTTP and a WebSocket."""

import argparse
import os
from importlib.util import find_spec

from vocoder.cli.messages import say
from vocoder.cli.options import add_model_options, add_recipe_options, load_voice, read_model
from vocoder.errors import VocoderError
from vocoder.serve.access import listen
from vocoder.serve.settings import Settings

_LIMITS = {
    "max_bytes": (int, "N", "of a body, or of a WebSocket's message (default: %(default)s)"),
    "max_callers": (int, "N", "the most that are admitted, however fast the engine (default: its slots)"),
    "headroom": (float, "TIMES", "real time that every caller must get; 0 admits at any pace (default: %(default)s)"),
    "lead": (float, "SECONDS", "of audio that is gathered before the first is sent (default: %(default)s)"),
    "timeout": (float, "SECONDS", "for which a caller may keep the server waiting (default: %(default)s)"),
    "grace": (float, "SECONDS", "that running calls get after SIGTERM (default: %(default)s)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="beyond loopback, set the token VOCODER_TOKEN (default: %(default)s)")
    add("--port", type=int, default=8080, help="0 takes a free one (default: %(default)s)")
    add("--allow-anonymous", action="store_true", help="listen beyond loopback with no token")
    add_recipe_options(parser)
    add = parser.add_argument_group("limits").add_argument
    for name, (kind, metavar, meaning) in _LIMITS.items():
        add(f"--{name.replace('_', '-')}", type=kind, default=getattr(Settings, name), metavar=metavar, help=meaning)
    add_model_options(parser, resamples=True)


def run(args: argparse.Namespace) -> int:
    if not (find_spec("aiohttp") and find_spec("prometheus_client")):
        raise VocoderError("serving needs aiohttp and prometheus_client; install vocoder with its `serve` extra")
    from vocoder.serve.process import serve
    from vocoder.serve.service import read_intake

    token = os.environ.get("VOCODER_TOKEN", "").strip()  # a secret's file often ends in a newline
    settings = Settings(token=token, **{name: getattr(args, name) for name in _LIMITS})
    with (
        listen(args.host, args.port, beyond_loopback=bool(token) or args.allow_anonymous) as listener,
        load_voice(args, read_model(args)) as voice,
    ):
        serve(voice, read_intake(voice, args.recipe, args.stats), settings, listener, say)
    return 0
