"""Many clips' scores with their mean and their worst, as a table or for JSON."""

import os
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Scores(NamedTuple):
    pesq: float | None  # None where it cannot be taken
    stoi: float | None
    mel_error: float
    dropped_frames: int


class _Column(NamedTuple):
    heading: str
    decimals: int
    worst: Callable[[list[float]], float]

    def show(self, value: float | None) -> str:
        return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.{self.decimals}f}"


_COLUMNS = {
    "pesq": _Column("PESQ", 2, min),
    "stoi": _Column("STOI", 3, min),
    "mel_error": _Column("mel error", 3, max),
    "dropped_frames": _Column("dropped frames", 2, max),
}


def badness(scores: Scores) -> tuple[float, ...]:
    """By PESQ. A clip that has none is the least bad, unless its output dropped frames, as a silent one does."""
    quality = (0 if scores.dropped_frames else 5) if scores.pesq is None else scores.pesq
    return -quality, scores.mel_error


def summarise(clips: Mapping[str, Scores]) -> dict[str, Any]:
    """A measure's mean and worst are over the clips that have it, which `scored` counts."""
    files = [{"file": path, **scores._asdict()} for path, scores in clips.items()]
    taken = {name: [file[name] for file in files if file[name] is not None] for name in _COLUMNS}
    return {
        "files": files,
        "mean": {name: statistics.fmean(values) if values else None for name, values in taken.items()},
        "worst": {name: _COLUMNS[name].worst(values) if values else None for name, values in taken.items()},
        "scored": {name: len(values) for name, values in taken.items()},
    }


def table(clips: Mapping[str, Scores]) -> str:
    summary = summarise(clips)
    totals = ["mean", "worst", "scored"] if min(summary["scored"].values()) < len(clips) else ["mean", "worst"]
    lines = [
        ([column.heading for column in _COLUMNS.values()], "file"),
        *((_cells(file), file["file"]) for file in summary["files"]),
        *((_cells(summary[name]), name) for name in totals),
    ]
    widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in lines), strict=True)]
    return "\n".join("  ".join([*map(str.rjust, cells, widths), name]) for cells, name in lines)


def title(path: str, scores: Scores) -> str:
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    cells = zip(_COLUMNS.values(), _cells(scores._asdict()), strict=True)
    return f"{name}: " + ", ".join(f"{column.heading} {cell}" for column, cell in cells)


def _cells(values: Mapping[str, Any]) -> list[str]:
    return [column.show(values[name]) for name, column in _COLUMNS.items()]
