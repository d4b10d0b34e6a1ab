"""Every Ray here is the test's own, on the loopback interface."""

import contextlib
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.scheduler.kit import mel_of, tiny_model
from vocoder import Vocoder
from vocoder.audio import write_audio

# Ray reads these on import. Outside cluster mode it does not look for an outward address.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
ray = pytest.importorskip("ray")

ROOT = Path(__file__).parents[1]
MODEL = tiny_model(unfolds=(4, 64))
MELS = {f"{index:02}": mel_of(MODEL, 100 + index, index) for index in range(31)}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    MODEL.save("model.safetensors")
    os.mkdir("mels")
    for name, mel in MELS.items():
        np.save(f"mels/{name}.npy", mel)


@contextlib.contextmanager
def cluster_of(*cores):
    """Yields it, and its nodes after the head, which has no cores."""
    from ray.cluster_utils import Cluster

    with mock.patch("ray._private.node.Node.start_api_server"):  # which would ask three clouds where it is
        cluster = Cluster()
        try:
            sizes = {"include_dashboard": False, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
            yield cluster, [cluster.add_node(num_cpus=count, **sizes) for count in (0, *cores)][1:]
        finally:
            ray.shutdown()
            cluster.shutdown()


def hold(cluster, cores):
    """As another job would."""

    class Holder:
        def placed(self):
            return True

    ray.init(cluster.address)
    holder = ray.remote(num_cpus=cores)(Holder).remote()
    assert ray.get(holder.placed.remote())
    return holder


def synth(*options, on_report=lambda workers: None):
    """The status, the errors, and the worker behind each report of progress."""
    command = [sys.executable, ROOT / "scripts" / "ray_synth.py", "mels", "-o", "audio", "--model", "model.safetensors"]
    workers = []
    with (
        open("errors", "w") as errors,
        subprocess.Popen([*command, "--seed", "7", *options], stdout=subprocess.PIPE, stderr=errors) as run,
    ):
        for line in run.stdout:
            if found := re.search(rb"of 31 files \(worker (\d+)\)", line):
                workers.append(int(found[1]))
                on_report(workers)
    return run.returncode, Path("errors").read_text(), workers


def assert_equals_a_local_run(device="cpu"):
    assert sorted(os.listdir("audio")) == [f"{name}.wav" for name in MELS]
    with Vocoder.load(MODEL, device=device) as voice:
        for name, audio in zip(MELS, voice.synthesize_batch(MELS.values(), seed=7), strict=True):
            write_audio("local.wav", audio, voice.sample_rate, marked=True)
            assert Path(f"audio/{name}.wav").read_bytes() == Path("local.wav").read_bytes()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_corpus_survives_a_killed_worker_and_a_bad_file(device):
    def kill_the_first(workers):
        if len(workers) == 1:
            os.kill(workers[0], signal.SIGKILL)

    Path("mels/bad.npy").write_bytes(b"no mel")
    status, errors, workers = synth("--device", device, "--workers-per-device", "1", on_report=kill_the_first)
    assert status == 2 and "bad.npy" in errors
    assert len(set(workers)) == 2  # the second took the place of the killed one
    assert_equals_a_local_run(device)


def test_it_finishes_on_what_another_job_leaves_and_gives_up_on_nothing():
    with cluster_of(2) as (cluster, _):
        holder = hold(cluster, 1)
        status, errors, workers = synth("--address", cluster.address)
        assert (status, len(set(workers))) == (0, 1), errors
        assert_equals_a_local_run()
        status, errors, workers = synth("--address", cluster.address, "--workers-per-device", "1", "--patience", "1")
        assert (status, workers) == (1, []) and "no room" in errors
        ray.kill(holder)


def test_it_finishes_when_one_of_two_nodes_is_removed_in_the_middle_of_a_task():
    def remove_its_node(workers):
        if len(workers) == 1:
            os.kill(workers[0], signal.SIGSTOP)  # so that it holds files when its node goes
            parent = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(workers[0])]))
            (node,) = [node for node in nodes if node.all_processes["raylet"][0].process.pid == parent]
            cluster.remove_node(node, allow_graceful=False)
            with contextlib.suppress(ProcessLookupError):
                os.kill(workers[0], signal.SIGKILL)

    with cluster_of(1, 1) as (cluster, nodes):
        status, errors, workers = synth("--address", cluster.address, on_report=remove_its_node)
    assert (status, len(set(workers))) == (0, 2) and workers[-1] != workers[0], errors
    assert_equals_a_local_run()


@pytest.mark.parametrize("cores", [1, 3])
def test_a_cpu_worker_keeps_to_its_cores(cores, monkeypatch):
    script = runpy.run_path(str(ROOT / "scripts" / "ray_synth.py"))
    monkeypatch.setattr(sys, "argv", ["", "mels", "-o", "audio", "--model", "model.safetensors", "--device", "cpu"])
    worker = script["Worker"]()
    worker.start(script["parse_arguments"](), ".", cores)
    with worker.voice as voice:
        assert f"over {cores} core" in voice.engine.description
