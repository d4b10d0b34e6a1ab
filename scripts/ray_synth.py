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
from pathlib import Path
from typing import Any
from unittest import mock

from vocoder import VocoderError
from vocoder.cli.messages import Tally, report, say
from vocoder.cli.options import add_intake_options, add_model_options, add_sampling_options, load_voice, read_model
from vocoder.cli.paths import Outputs, find_inputs, make_room
from vocoder.engine.engine import new_utterance, slots_of
from vocoder.mel.files import SUFFIXES, load_mel
from vocoder.mel.intake import MelStream
from vocoder.scheduler.batch import Item
from vocoder.vocoder import prepare, synthesize_each

GROUP = 256  # the most files in one task: enough to fill an engine's slots, and little to do again
RETRIES = 3


class Worker:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.voice: Any = None

    def speak(self, files: list[tuple[Path, Path]]) -> tuple[int, int, list[VocoderError]]:
        """Safe to run again after a crash: a file appears whole or not at all, and its seed fixes its audio."""
        self.voice = self.voice or load_voice(self.args)  # here, so that a failure to load reaches the driver
        model, tally = slots_of(self.voice.engine).model, Collected()
        options = {name: getattr(self.args, name) for name in ("seed", "temperature", "speaker", "recipe", "stats")}

        def items() -> Iterator[tuple[tuple[Path, Path], Item]]:
            for source, target in files:
                item = None
                with tally.about(source):
                    make_room(target)
                    item = prepare(self.voice, load_mel(source, model), layout=self.args.layout, **options)
                if item:
                    yield (source, target), item

        for (source, target), audio in synthesize_each(self.voice, items()):
            with tally.about(source):
                if isinstance(audio, VocoderError):
                    raise audio
                self.voice.save(target, audio)
        return os.getpid(), len(files), tally.errors


class Collected(Tally):
    """Keeps a worker's errors for the driver to report."""

    def __init__(self) -> None:
        self.errors: list[VocoderError] = []

    def fail(self, error: VocoderError) -> None:
        self.errors.append(error)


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
    return [actor.options(**need).remote(args) for need in needs for _ in range(share)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", metavar="MEL", help="files of one mel each, folders, or .txt lists")
    parser.add_argument("-o", "--output", required=True, metavar="DIR")
    parser.add_argument("--skip-existing", action="store_true", help="leave results that are there already")
    parser.add_argument("--address", help="the cluster's, or auto (default: start a Ray on this machine)")
    parser.add_argument("--workers-per-device", type=int, default=1, choices=range(1, 65), metavar="N")
    add_sampling_options(parser)
    add_intake_options(parser)
    add_model_options(parser)
    args = parser.parse_args()
    for name in ("model", "stats"):  # workers have working folders of their own
        if (path := getattr(args, name)) and os.path.exists(path):
            setattr(args, name, os.path.abspath(path))
    return args


def main(args: argparse.Namespace) -> int:
    model, tally, files = read_model(args), Tally(), []
    # A bad option is reported once, not for every file.
    new_utterance(model, seed=args.seed, temperature=args.temperature, speaker=args.speaker)
    MelStream(model, recipe=args.recipe, stats=args.stats)
    inputs = find_inputs(args.inputs, SUFFIXES, tally, ignored=args.stats)
    outputs = Outputs(os.path.join(args.output, ""), inputs, [".wav"], ".wav", [args.model, args.stats])
    for source in inputs:
        with tally.about(source.path):
            target = outputs.claim(source)
            if not (args.skip_existing and target.is_file()):
                files.append((source.path.absolute(), target.absolute()))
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
