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
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from vocoder import VocoderError
from vocoder.backend.options import MAX_THREADS, check_options
from vocoder.cli import synth
from vocoder.cli.messages import plain_warnings, report, say
from vocoder.cli.options import engine_options, load_voice, read_model, reading_options
from vocoder.cli.speaking import speaking_options
from vocoder.corpus.mels import Mels
from vocoder.corpus.running import speak
from vocoder.corpus.tally import Tally
from vocoder.corpus.targets import Job, plan
from vocoder.files import clear_scratch

GROUP = 256  # the most mels in one task: enough to fill an engine's slots, and little to do again
RETRIES = 3


class Worker:
    def start(self, args: argparse.Namespace, folder: str, cores: int) -> None:
        """Not the constructor, so that a failure to load reaches the driver."""
        with contextlib.suppress(OSError):  # a node that lacks the driver's folder can still use absolute paths
            os.chdir(folder)
        model, self.errors = read_model(args), list[VocoderError]()
        self.mels = Mels(model, reading_options(args), Tally(self.errors.append))
        self.options = speaking_options(args, model), synth.writing_options(args)
        # Ray counts a worker's cores, but does not hold it to them.
        args.threads = args.threads or min(cores, MAX_THREADS)
        self.voice = load_voice(args, model)

    def speak(self, jobs: list[Job]) -> tuple[int, list[VocoderError]]:
        """Safe to run again after a crash: a file appears whole or not at all, and its seed fixes its audio."""
        self.errors.clear()
        with plain_warnings():
            speak(self.voice, self.mels.load(jobs), *self.options, self.mels.tally, lambda _: None)
        return os.getpid(), self.errors


@dataclass(frozen=True)
class Post:
    """A place for a worker, which another takes if that one dies."""

    needs: dict[str, float]
    actor: Any = None
    deaths: int = 0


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


def list_needs(ray: Any, args: argparse.Namespace) -> list[dict[str, float]]:
    """Of each worker that the cluster could hold. All get one kind of engine, so it does not matter who made a file."""
    nodes, share = [node["Resources"] for node in ray.nodes() if node["Alive"]], args.workers_per_device
    gpus, cpus = int(sum(node.get("GPU", 0) for node in nodes)), [node["CPU"] for node in nodes if node.get("CPU")]
    if args.device == "auto":
        args.device = "cuda" if gpus and args.precision != "int8" else "cpu"
    if args.device.startswith("cuda"):
        return [{"num_gpus": 1 / (share or 1)}] * gpus * (share or 1)
    if share is None:  # the smallest fit wherever another job leaves room
        return [{"num_cpus": 1}] * int(sum(cpus))
    return [{"num_cpus": count // share or count / share} for count in cpus] * share


def spread(ray: Any, args: argparse.Namespace, jobs: list[Job], tally: Tally) -> None:
    """A worker gets files only once it has started, so one that Ray cannot place holds nothing up."""
    if not (needs := list_needs(ray, args)):
        raise VocoderError(f"the cluster has nothing to run --device {args.device} on")
    size, done = min(GROUP, math.ceil(len(jobs) / (4 * len(needs)))), 0
    waiting = deque((jobs[start : start + size], 0) for start in range(0, len(jobs), size))  # with their failures
    starting, speaking, idle = dict[Any, Post](), dict[Any, tuple[Post, list[Job], int]](), list[Post]()

    def fill(post: Post) -> None:
        actor, cores = ray.remote(**post.needs)(Worker).remote(), math.ceil(post.needs.get("num_cpus", 1))
        starting[actor.start.remote(args, os.getcwd(), cores)] = replace(post, actor=actor)

    for need in needs[: len(waiting)]:
        fill(Post(need))
    while waiting or speaking:
        while waiting and idle:
            post, (group, failures) = idle.pop(), waiting.popleft()
            speaking[post.actor.speak.remote(group)] = post, group, failures
        calls = [*speaking, *starting]
        ready = calls and ray.wait(calls, timeout=None if speaking else args.patience)[0]
        if not ready:
            cause = f"has started in {args.patience:g} s, as the cluster has no room" if starting else "is left alive"
            raise VocoderError(f"no worker {cause}; --skip-existing resumes")
        post, group, failures = speaking.pop(ready[0], None) or (starting.pop(ready[0]), [], 0)
        try:
            outcome = ray.get(ready[0])
        except ray.exceptions.RayActorError:
            ray.kill(post.actor)  # it may only be out of reach
            if post.deaths < RETRIES:
                fill(replace(post, deaths=post.deaths + 1))
            if group and failures < RETRIES:
                waiting.append((group, failures + 1))
            elif group:
                tally.fail(VocoderError(f"{RETRIES + 1} workers died on the {len(group)} files from {group[0]} on"))
            continue
        idle.append(post)
        if group:
            (process, errors), done = outcome, done + len(group)
            for error in errors:
                tally.fail(error)
            say(f"{done} of {len(jobs)} files (worker {process})", sys.stdout)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", metavar="MEL", help="files, folders or lists, as for `vocoder synth`")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", type=lambda name: os.path.join(name, ""))
    parser.add_argument("--address", help="the cluster's, or auto (default: start a Ray on this machine)")
    parser.add_argument(
        "--workers-per-device",
        type=int,
        choices=range(1, 65),
        metavar="N",
        help="on each GPU, or on each node's CPUs (default: one a GPU, or one a core)",
    )
    parser.add_argument(
        "--patience", type=float, default=300, metavar="S", help="how long to wait with no worker (default: 300)"
    )
    synth.add_options(parser)
    return parser.parse_args()


def main(args: argparse.Namespace) -> int:
    model, tally = read_model(args), Tally(report)
    speaking_options(args, model)  # checks them, once
    check_options(**engine_options(args))
    with plain_warnings(), contextlib.closing(Mels(model, reading_options(args), tally)) as mels:
        jobs = plan(mels.survey(args.inputs), synth.writing_options(args), tally)
    if jobs:
        with connected(args.address) as ray:
            spread(ray, args, jobs, tally)
        clear_scratch(job.target for job in jobs)  # of workers that died
    return tally.status


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except VocoderError as error:
        sys.exit(report(error))
    except KeyboardInterrupt:
        sys.exit(130)
