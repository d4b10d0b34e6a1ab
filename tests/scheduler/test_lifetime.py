"""Closing, dropping, forking, interrupting and exiting."""

import gc
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from tests.engines import backend_of
from tests.scheduler.kit import (
    PATIENCE,
    WAYS,
    count_submissions,
    in_thread,
    joined,
    mel_of,
    on_a_loop,
    pieces_of,
    until,
)
from vocoder import Vocoder, VocoderError


def run_script(device, body):
    head = f"""
        import os, sys, threading, time
        import numpy as np
        from tests.scheduler.kit import *
        from vocoder import Vocoder, VocoderError
        model = tiny_model()
        def load():
            return Vocoder.load(model, device={device!r})
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(head) + textwrap.dedent(body)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_use_after_close(model, device):
    mel = mel_of(model, 9)
    with Vocoder.load(model, device=device) as voice:
        begun, unbegun = voice.stream(pieces_of(mel, 3)), voice.stream(mel)
        unawaited = voice.astream(mel)
        next(begun)
    voice.close()
    for use in [
        lambda: voice.synthesize(mel),
        lambda: voice.synthesize(mel[:0]),
        lambda: voice.synthesize_batch([]),
        lambda: voice.stream(mel),
        lambda: voice.astream(mel),
        lambda: voice.synthesize(mel, parallel=True),
        lambda: voice.status(),
        lambda: on_a_loop(unawaited),
        lambda: voice.predict(mel, [1, 2]),
        lambda: voice.engine.generate(mel),
        lambda: voice.engine.dump(),
        lambda: next(begun),
        lambda: next(unbegun),
    ]:
        with pytest.raises(VocoderError, match="closed"):
            use()
    begun.close()


def test_close_fails_the_calls_that_wait_in_other_threads(model, watched):
    voice, backend = watched(1)
    mel, submitted = mel_of(model, 2000), count_submissions(voice)
    backend.hold()
    calls = [in_thread(voice.synthesize_batch, [mel] * 3), *(in_thread(way, voice, mel) for way in WAYS.values())]
    until(lambda: len(submitted) == len(calls))
    closing = in_thread(voice.close)
    backend.release()
    closing.result(PATIENCE)
    assert backend.closed
    for call in calls:
        with pytest.raises(VocoderError, match="closed"):
            call.result(PATIENCE)


def test_closing_the_engine_alone_fails_its_callers(model):
    with Vocoder.load(model, device="reference") as voice:
        stream = voice.stream(mel_of(model, 5000))
        next(stream)
        voice.engine.close()
        with pytest.raises(VocoderError, match="closed"):
            list(stream)


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_c_cancels_only_the_waiting_call(model, watched, way):
    voice, backend = watched(2)
    mel, submitted = mel_of(model, 30), count_submissions(voice)
    backend.hold()
    other = in_thread(voice.synthesize, mel, seed=1)
    assert backend.entered.wait(PATIENCE)
    raised = threading.Event()

    def interrupt_once(*_):
        if not raised.is_set():
            raised.set()
            raise KeyboardInterrupt

    def press():
        until(lambda: len(submitted) == 2)
        while not raised.wait(0.02):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, interrupt_once)
    pressing = in_thread(press)
    try:
        with pytest.raises(KeyboardInterrupt):
            WAYS[way](voice, mel, seed=2)
    finally:
        pressing.result(PATIENCE)
        signal.signal(signal.SIGINT, previous)
    backend.release()
    assert np.array_equal(other.result(PATIENCE), voice.synthesize(mel, seed=1))
    assert not any(2 in seeds for seeds in backend.rounds)


def test_a_dropped_voice_takes_its_thread_and_engine_with_it(model, device):
    before = set(threading.enumerate())
    voice = Vocoder.load(model, device=device)
    (thread,) = set(threading.enumerate()) - before
    backend = weakref.ref(backend_of(voice.engine))
    stream = voice.stream(mel_of(model, 5000))
    next(stream)
    del voice, stream
    thread.join(PATIENCE)
    gc.collect()
    assert not thread.is_alive()
    assert backend() is None


def test_a_stream_or_an_engine_outlives_its_voice(model):
    mel = mel_of(model, 9)
    stream, engine = Vocoder.load(model, device="cpu").stream(mel), Vocoder.load(model, device="cpu").engine
    gc.collect()
    assert len(joined(stream)) == len(engine.generate(mel)) == 9 * model.hop


def test_a_voice_loaded_in_one_thread_is_used_and_closed_in_others(model, device):
    voice, mel = in_thread(Vocoder.load, model, device=device).result(2 * PATIENCE), mel_of(model, 9)
    assert np.array_equal(in_thread(voice.synthesize, mel).result(PATIENCE), voice.synthesize(mel))
    in_thread(voice.close).result(PATIENCE)


def test_use_after_fork_is_refused_in_the_child_and_harms_no_parent(device):
    body = """
        voice, mel = load(), mel_of(model, 30)
        whole, stream = voice.synthesize(mel), voice.stream(pieces_of(mel, 3))
        first = next(stream)
        if not (child := os.fork()):
            for use in (lambda: voice.synthesize(mel), lambda: voice.stream(mel), lambda: next(stream)):
                try:
                    use()
                except VocoderError as error:
                    print(error)
            stream.close()
            voice.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert np.array_equal(joined([first, *stream]), whole)
    """
    assert run_script(device, body).count("before a fork") == 3


def test_the_interpreter_exits_quietly_with_work_in_progress(device):
    body = """
        import itertools
        voice, endless, speaking = load(), itertools.repeat(mel_of(model, 50)), threading.Event()
        def listen():
            for _ in voice.stream(endless):
                speaking.set()
        def call():
            while True:
                voice.synthesize(mel_of(model, 100_000))
        def call_in_parallel():
            while True:
                voice.synthesize(mel_of(model, 100_000), parallel=True)
        for target in (listen, call, call_in_parallel, lambda: on_a_loop(voice.astream(mel_of(model, 10**6)))):
            threading.Thread(target=target, daemon=True).start()
        speaking.wait()
        unread = voice.stream(mel_of(model, 100_000))
        next(unread)
    """
    run_script(device, body)


def test_synthesis_imports_neither_torch_nor_the_converters(device):
    body = """
        load().synthesize(mel_of(model, 9))
        print(sorted({"torch", "vocoder.convert", "vocoder.train"} & set(sys.modules)))
    """
    assert run_script(device, body) == "[]\n"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("order", ["use_torch(); voice = load()", "voice = load(); use_torch()"])
def test_pytorch_works_before_between_and_after_calls(device, order):
    pytest.importorskip("torch")
    body = f"""
        def use_torch():
            import torch
            ones = torch.ones(64, 64, device={device!r})
            assert (ones @ ones).sum().item() == 64**3
            return torch.from_numpy(mel_of(model, 9)).to({device!r})
        {order}
        whole = voice.synthesize(mel_of(model, 9))
        assert np.array_equal(voice.synthesize(use_torch()), whole)
        assert np.array_equal(joined(voice.stream(use_torch()[start : start + 3] for start in (0, 3, 6))), whole)
        voice.close()
        use_torch()
    """
    run_script(device, body)
