"""The two experiments run from start to end, on a small scale. They skip without their outside data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from worlds import ROOT, shared

pytestmark = pytest.mark.slow


def run(name, data, folder):
    """Run an experiment with --quick, and return its runs and the names of its figures."""
    command = [sys.executable, ROOT / "experiments" / f"{name}.py", "--quick", "--jobs", "1"]
    subprocess.run([*command, "--data", shared("data", *data), "-o", folder], check=True)
    runs = pd.read_csv(folder / "runs.csv")
    assert np.isfinite(runs["value"]).all()
    assert "## Figure 2" in (folder / "tables.md").read_text()
    return runs, sorted(path.stem for path in folder.glob("*.png"))


def test_multiple_loggers(tmp_path):
    runs, figures = run("multiple_loggers", ["multilabel"], tmp_path)
    loss = runs[runs["figure"] == "1"].set_index("method")["value"]
    assert loss["auto"] < loss["good logger"]
    assert figures == ["loggers-1", "loggers-2"]


def test_collective_nce(tmp_path):
    runs, figures = run("collective_nce", ["playlists", "artists.txt.gz"], tmp_path)
    fit = runs[runs["part"] == "Table 1"].set_index("method")["value"]
    assert fit["NCE-Radio, defaults"] > fit["Random"]
    assert figures == ["nce-1", "nce-2", "nce-3", "nce-4"]
