"""Compiled kernels, kept on disk. The cache only saves time: no fault in it is an error."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from vocoder.cuda import bindings
from vocoder.cuda.source import Source
from vocoder.errors import VocoderError
from vocoder.files import replacing

log = logging.getLogger("vocoder")


def compiler_options(source: Source, capability: tuple[int, int]) -> list[str]:
    architecture = f"--gpu-architecture=sm_{capability[0]}{capability[1]}{source.architecture_suffix}"
    return [architecture, "--std=c++17", "-default-device", "--generate-line-info", "--ptxas-options=-v"]


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("VOCODER_CACHE") or Path(base, "vocoder"))


def cubin_for(source: Source, capability: tuple[int, int]) -> bytes:
    options = compiler_options(source, capability)
    key = hashlib.sha256(repr((source, options, bindings.compiler_version())).encode()).hexdigest()
    path = cache_folder() / f"{Path(source.main).stem}-{key[:32]}.cubin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-32]).digest() == stored[-32:]:
            return stored[:-32]
    cubin, _ = bindings.compile_cubin(source, options)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(cubin + hashlib.sha256(cubin).digest())
    except (OSError, VocoderError) as error:
        log.warning("Kernels will be compiled at every load (%s). Set VOCODER_CACHE to a writable folder.", error)
    return cubin
