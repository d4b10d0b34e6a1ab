"""Draws docs/streams.svg from files that hold the output of `vocoder bench --json --streams N`, a line for each run.

Runs that also had `--peer` add nv-wavenet's line.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

LINES = {"khz_per_stream": "vocoder", "peer_khz_per_stream": "nv-wavenet"}


def read_runs(paths: list[Path]) -> list[dict[str, Any]]:
    """In the order of their streams. Of several runs with the same number, the last counts."""
    runs = [json.loads(line) for path in paths for line in path.read_text().splitlines() if line.strip()]
    by_streams = {run["streams"]: run for run in runs}
    return [by_streams[streams] for streams in sorted(by_streams)]


def draw(runs: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    each, in_all = figure.subplots(1, 2)
    for key, label in LINES.items():
        if measured := [run for run in runs if key in run]:
            streams = [run["streams"] for run in measured]
            each.plot(streams, [run[key] for run in measured], "o-", label=label)
            in_all.plot(streams, [run[key] * run["streams"] / 1e3 for run in measured], "o-")
    each.axhline(runs[0]["khz_per_stream"] / runs[0]["times_real_time"], color="grey", linestyle=":", label="real time")
    for axes, unit in ((each, "kHz for each stream"), (in_all, "M samples a second in all")):
        axes.set(xlabel="Streams", ylabel=unit, xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    each.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs" / "streams.svg")
    args = parser.parse_args()
    try:
        figure = draw(read_runs(args.results))
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"each line must be the output of `vocoder bench --json` ({error!r})")
    with matplotlib.rc_context({"svg.hashsalt": "streams"}):  # the same results then give the same file
        figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
