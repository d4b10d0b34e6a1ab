import json
import runpy
import sys
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "plot_streams.py"))


def test_the_plot_shows_the_runs(tmp_path, monkeypatch):
    runs = [
        {"streams": 100, "khz_per_stream": 60, "times_real_time": 3, "peer_khz_per_stream": 10},
        {"streams": 1, "khz_per_stream": 200, "times_real_time": 10},
    ]
    (results := tmp_path / "runs").write_text("".join(json.dumps(run) + "\n" for run in runs))
    each, in_all = SCRIPT["draw"](SCRIPT["read_runs"]([results])).axes
    assert [list(line.get_ydata()) for line in each.lines] == [[200, 60], [10], [20, 20]]
    assert [line.get_xydata().tolist() for line in in_all.lines] == [[[1, 0.2], [100, 6]], [[100, 1]]]

    monkeypatch.setattr(sys, "argv", ["plot_streams", str(results), "-o", str(tmp_path / "plot.svg")])
    SCRIPT["main"]()
    assert "nv-wavenet" in (tmp_path / "plot.svg").read_text()
    results.write_text("model        voice")
    with pytest.raises(SystemExit, match="2"):
        SCRIPT["main"]()
