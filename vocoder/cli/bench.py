"""Check an engine against the reference, then time it."""

import argparse
import json
from typing import Any

from vocoder.backend.options import MAX_STREAMS, check_options
from vocoder.bench import speed
from vocoder.bench.host import host_costs
from vocoder.bench.peer import nv_shape, peer_khz, wrapper_khz
from vocoder.bench.plans import time_plans
from vocoder.bench.playback import playback
from vocoder.cli.options import add_model_options, engine_options, load_voice, read_model
from vocoder.cuda.driver import pretending
from vocoder.errors import require
from vocoder.model import Model
from vocoder.model.limits import check_integer, check_number
from vocoder.model.shapes import SHAPES, random_model

_LINES = {  # by a result that it needs
    "model": "model        {model}, {precision}, {streams} stream(s)",
    "engine": "engine       {engine}",
    "relative_error": "checked      {relative_error:.1e} from the reference",
    "khz_range": "each stream  {khz_per_stream:.1f} kHz ({khz_range[0]:.1f} to {khz_range[1]:.1f})",
    "samples_per_stream": "utterances   {samples_per_stream:,} samples each",
    "times_real_time": "real time    {times_real_time:.2f} x",
    "samples_per_second": "in all       {samples_per_second:,.0f} samples/s",
    "first_audio_ms_p99": "first audio  {first_audio_ms_median:.2f} ms median, "
    "{first_audio_ms_p99:.2f} ms 99th percentile",
    "parallel_ms": "parallel     {parallel_audio_seconds:g} s of audio in {parallel_ms:,.0f} ms "
    "({parallel_ms_range[0]:,.0f} to {parallel_ms_range[1]:,.0f})",
    "least_lead_ms": "playback     {streams_behind_playback} stream(s) fell behind; least lead {least_lead_ms:.1f} ms",
    "corpus_mels": "corpus       {corpus_mels:,} mels in {corpus_seconds:.2f} s "
    "({corpus_seconds_range[0]:.2f} to {corpus_seconds_range[1]:.2f})",
    "host_ms_per_parallel_mel": "parallel mel {host_ms_per_parallel_mel:.3f} ms each",
    "host_samples_per_second": "batch        {host_samples_per_second:,.0f} samples/s",
    "host_us_per_piece": "live stream  {host_us_per_piece:.1f} microseconds for a piece and its audio",
    "wrapper_khz_per_stream": "NVWaveNet    {wrapper_khz_per_stream:.1f} kHz each stream",
    "peer_khz_per_stream": "nv-wavenet   {peer_khz_per_stream:.1f} kHz each stream",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", choices=SHAPES, help="random weights of this shape, in place of a model")
    add("--streams", type=int, default=1, metavar="N", help="utterances at once (default: 1)")
    add("--seconds", type=float, default=1.0, help="of a timed run, beyond its fixed cost (default: 1)")
    add("--utterance", type=float, metavar="SECONDS", help="of audio in each utterance, however long a run then lasts")
    add("--no-clusters", action="store_true", help="plan as for a GPU without Hopper's clusters")
    add("--plans", action="store_true", help="time the GPU's layouts beside their estimates, and nothing else")
    add("--host", action="store_true", help="time the host alone, on a backend that takes no time, and nothing else")
    add("--json", action="store_true", help="print the results as JSON")
    add = parser.add_argument_group("also time").add_argument
    add("--parallel", type=float, metavar="SECONDS", help="one mel of this length, with parallel=True")
    add("--corpus", type=int, metavar="N", help="`synth --parallel` on so many mels, from start to exit")
    add("--playback", type=float, metavar="SECONDS", help="this much audio on each stream, from a thread for each")
    add("--event-loop", action="store_true", help="with --playback: all the streams on one event loop")
    add("--wrapper", action="store_true", help="NVWaveNet.infer, on a tensor")
    add("--peer", metavar="PROGRAM", help="this nv_wavenet_perf, on the same shape")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    require(not (args.shape and args.model), "give --shape or --model, not both")
    require(args.playback or not args.event_loop, "--event-loop goes with --playback")
    timed_on_an_engine = args.plans or args.parallel or args.playback or args.wrapper or args.peer or args.utterance
    require(not (args.host and timed_on_an_engine), "--host runs no engine; it takes only --streams and --corpus")
    check_integer("--streams", args.streams, 1, MAX_STREAMS)
    if args.corpus is not None:
        check_integer("--corpus", args.corpus, 1, 100_000)
    for name, most in {"seconds": 600, "utterance": 3600, "parallel": 3600, "playback": 3600}.items():
        if (value := getattr(args, name)) is not None:
            check_number(f"--{name}", value, 1e-3, most)
    model = read_model(args, random_model(**SHAPES[args.shape]) if args.shape else None)
    if args.peer or args.wrapper:
        nv_shape(model, "--peer" if args.peer else "--wrapper")  # refuses now, and not after the timing
    if args.max_streams is None and args.streams > 1:
        args.max_streams = args.streams

    with pretending(**{"clusters": {}} if args.no_clusters else {}):
        if args.plans:
            return _compare_plans(args, model)
        results: dict[str, Any] = host_costs(model, args.streams, args.corpus) if args.host else _measure(args, model)
    try:
        if args.peer:
            results["peer_khz_per_stream"] = peer_khz(args.peer, model, args.streams, results["precision"])
    finally:  # a peer that fails does not cost us our own figures
        report = "\n".join(line for needed, line in _LINES.items() if needed in results)
        print(json.dumps(results) if args.json else report.format(**results))
    return 0


def _measure(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    with load_voice(args, model) as voice:
        results: dict[str, Any] = {
            "model": args.shape or args.model or "voice",
            "device": voice.device,
            "engine": voice.engine.description,
            "cpu_kernel": voice.engine.cpu_kernel,
            "precision": voice.precision,
            "streams": args.streams,
            "relative_error": speed.check(voice, args.streams),
        }
        results |= speed.throughput(voice, args.streams, args.seconds, args.utterance)
        results |= speed.first_audio(voice, args.seconds)
        if args.parallel:
            results |= speed.parallel(voice, args.parallel)
        if args.playback:
            results |= playback(voice, args.streams, args.playback, event_loop=args.event_loop)
    if args.wrapper:
        khz = wrapper_khz(model, args.streams, args.seconds, voice.device, voice.precision)
        results["wrapper_khz_per_stream"] = khz
    if args.corpus:
        threads = ["--threads", str(args.threads)] if args.threads else []
        results |= speed.corpus(model, args.corpus, ["--device", voice.device, "--precision", args.precision, *threads])
    return results


def _compare_plans(args: argparse.Namespace, model: Model) -> int:
    check_options(**engine_options(args))
    require(args.device not in ("cpu", "reference"), "--plans times a GPU's layouts; leave --device out")
    require(args.precision != "int8", "--plans times a GPU's layouts, and int8 is the CPU's; leave --precision out")
    rows = time_plans(model, args.device, args.precision, args.max_streams, args.seconds)
    if args.json:
        print(json.dumps(list(rows)))
        return 0
    print("Cycles a step: one stream, and its estimate; every slot, and its estimate")
    for row in rows:
        print(
            "{lone_cycles:9,} {lone_estimate:9,} {full_cycles:10,} {full_estimate:10,}  {plan}".format(**row),
            flush=True,
        )
    return 0
