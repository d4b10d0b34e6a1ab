#!/usr/bin/env python3
"""Spreads a corpus of mels over a Ray cluster's GPUs, or else its CPUs, with one engine a worker.

    python scripts/ray_synth.py MELS/ -o AUDIO/ --address auto

Every node needs vocoder installed, and must see the mels, the model and the output folder at the same paths.
"""

import argparse
import contextlib
import math
import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from vocoder.cli.paths import Job
from vocoder.cli.plan import Mels, plan_files

from vocoder import VocoderError
from vocoder.cli import synth
from vocoder.cli.messages import SilentTally, Tally, plain_warnings, report, say
from vocoder.cli.options import load_voice, read_model
from vocoder.cli.speaking import sampling_options
from vocoder.engine.options import sampling_for

GROUP = 256  # the most mels in one task: enough to fill an engine's slots, and little to do again
RETRIES = 3


class Worker:
    def __init__(self, args: argparse.Namespace, folder: str) -> None:
        self.args, self.folder = args, folder
        self.voice: Any = None

    def speak(self, jobs: list[Job]) -> tuple[int, int, list[VocoderError]]:
        """Safe to run again after a crash: a file appears whole or not at all, and its seed fixes its audio."""
        if self.voice is None:  # here, so that a failure to load reaches the driver
            with contextlib.suppress(OSError):  # a node that lacks the driver's folder can still use absolute paths
                os.chdir(self.folder)
            self.mels = Mels(self.args, read_model(self.args))
            self.voice = load_voice(self.args, self.mels.model)
        tally = SilentTally()
        with plain_warnings():
            list(synth.speak(self.args, self.voice, self.mels.load(jobs, tally), tally))
        return os.getpid(), len(jobs), tally.errors


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Without an address, starts a Ray of its own that listens and speaks on the loopback interface alone."""
    if address is None:  # Ray reads these on import. Outside cluster mode it does not look for an outward address.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    try:
        import ray
    except ImportError:
        raise VocoderError("this script needs Ray: pip install ray") from None
    try:
        if address is None:
            # Even with the dashboard and usage statistics off, this server asks three clouds' metadata services
            # where it is. Tasks and actors do not need it.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init("local", include_dashboard=False, object_store_memory=100 << 20)
        else:
            ray.init(address)
        yield ray
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise VocoderError(f"{getattr(error, 'cause', error)} (on Ray; --skip-existing resumes)") from error
    finally:
        ray.shutdown()


def start_workers(ray: Any, args: argparse.Namespace) -> list[Any]:
    """All on one kind of engine, so that a file's audio does not depend on who made it."""
    nodes, share = [node["Resources"] for node in ray.nodes() if node["Alive"]], args.workers_per_device
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if args.device == "auto":
        args.device = "cuda" if gpus else "cpu"
    if args.device.startswith("cuda"):
        needs = [{"num_gpus": 1 / share}] * gpus
    else:  # one engine uses all of a node's cores
        needs = [{"num_cpus": cpus // share or cpus / share} for node in nodes if (cpus := node.get("CPU"))]
    if not needs:
        raise VocoderError(f"the cluster has nothing to run --device {args.device} on")
    actor = ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES)(Worker)
    return [actor.options(**need).remote(args, os.getcwd()) for need in needs for _ in range(share)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", metavar="MEL", help="files, folders or lists, as for `vocoder synth`")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", type=lambda name: os.path.join(name, ""))
    parser.add_argument("--address", help="the cluster's, or auto (default: start a Ray on this machine)")
    parser.add_argument("--workers-per-device", type=int, default=1, choices=range(1, 65), metavar="N")
    synth.add_options(parser)
    return parser.parse_args()


def main(args: argparse.Namespace) -> int:
    model, tally = read_model(args), Tally()
    sampling_for(model, **sampling_options(args))  # checks them, once
    with contextlib.closing(Mels(args, model)) as mels:
        files = plan_files(args, mels, tally)
    if not files:
        return tally.status

    with connected(args.address) as ray:
        workers, done = start_workers(ray, args), 0
        size = min(GROUP, math.ceil(len(files) / (4 * len(workers))))
        groups = [files[start : start + size] for start in range(0, len(files), size)]
        pool = ray.util.ActorPool(workers)
        for process, count, errors in pool.map_unordered(lambda worker, group: worker.speak.remote(group), groups):
            done += count
            for error in errors:
                tally.fail(error)
            say(f"{done} of {len(files)} files (worker {process})", sys.stdout)
    return tally.status


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except VocoderError as error:
        sys.exit(report(error))
    except KeyboardInterrupt:
        sys.exit(130)
