"""Check an engine against the reference, then time it."""

import argparse
import json
from typing import Any

from vocoder.cli.options import add_model_options, load_voice, read_model
from vocoder.errors import require
from vocoder.model.limits import check_integer, check_number
from vocoder.model.shapes import SHAPES, random_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", choices=SHAPES, help="random weights of this shape, in place of a model")
    parser.add_argument("--streams", type=int, default=1, metavar="N", help="utterances at once (default: 1)")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long each timed run lasts (default: 1)")
    parser.add_argument(
        "--playback", type=float, metavar="SECONDS", help="also stream this much audio from a thread for each stream"
    )
    parser.add_argument("--no-clusters", action="store_true", help="plan as for a GPU without Hopper's clusters")
    parser.add_argument("--peer", metavar="PROGRAM", help="also time this nv_wavenet_perf on the same shape")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from vocoder import bench
    from vocoder.cuda.driver import pretending
    from vocoder.engine.engine import slots_of
    from vocoder.engine.options import MAX_STREAMS

    require(not (args.shape and args.model), "give --shape or --model, not both")
    check_integer("--streams", args.streams, 1, MAX_STREAMS)
    check_number("--seconds", args.seconds, 1e-3, 600)
    if args.playback is not None:
        check_number("--playback", args.playback, 1e-3, 3600)
    model = random_model(**SHAPES[args.shape]) if args.shape else read_model(args)
    if args.max_streams is None and args.streams > 1:
        args.max_streams = args.streams

    with pretending(**{"clusters": {}} if args.no_clusters else {}), load_voice(args, model) as voice:
        backend = slots_of(voice.engine).backend
        results: dict[str, Any] = {
            "model": args.shape or args.model or "voice",
            "device": backend.device,
            "engine": backend.description,
            "precision": backend.precision,
            "streams": args.streams,
            "relative_error": bench.check(voice, args.streams),
        }
        results |= bench.throughput(voice, args.streams, args.seconds) | bench.first_audio(voice, args.seconds)
        if args.playback:
            results |= bench.playback(voice, args.streams, args.playback)
    try:
        if args.peer:
            results["peer_khz_per_stream"] = bench.peer_khz(args.peer, model, args.streams, backend.precision)
    finally:  # a peer that fails does not cost us our own figures
        print(json.dumps(results) if args.json else _report(results))
    return 0


def _report(results: dict[str, Any]) -> str:
    lines = [
        "model        {model}, {precision}, {streams} stream(s)",
        "engine       {engine}",
        "checked      {relative_error:.1e} from the reference",
        "each stream  {khz_per_stream:.1f} kHz ({khz_range[0]:.1f} to {khz_range[1]:.1f})",
        "utterances   {samples_per_stream:,} samples each",
        "real time    {times_real_time:.2f} x",
        "in all       {samples_per_second:,.0f} samples/s",
        "first audio  {first_audio_ms_median:.2f} ms median, {first_audio_ms_p99:.2f} ms 99th percentile",
    ]
    if "least_lead_ms" in results:
        lines.append("playback     {streams_behind_playback} stream(s) fell behind; least lead {least_lead_ms:.1f} ms")
    if "peer_khz_per_stream" in results:
        lines.append("nv-wavenet   {peer_khz_per_stream:.1f} kHz each stream")
    return "\n".join(lines).format(**results)
