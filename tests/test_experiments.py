import subprocess
import sys

import numpy as np
import pandas as pd
from worlds import ROOT, shared


def run(name, data, folder):
    command = [sys.executable, ROOT / "experiments" / f"{name}.py", "--quick", "--jobs", "1"]
    subprocess.run([*command, "--data", shared("data", *data), "-o", folder], check=True)
    runs = pd.read_csv(folder / "runs.csv")
    assert np.isfinite(runs["value"]).all() and "## Figure 2" in (folder / "tables.md").read_text()
    return runs, sorted(path.stem for path in folder.glob("*.png"))


def test_multiple_loggers(tmp_path):
    runs, figures = run("multiple_loggers", ["multilabel"], tmp_path)
    loss = runs[runs["figure"] == "1"].set_index("method")["value"]
    assert loss["auto"] < loss["good logger"] and figures == ["loggers-1", "loggers-2"]


def test_collective_nce(tmp_path):
    runs, figures = run("collective_nce", ["playlists", "artists.txt.gz"], tmp_path)
    fit = runs[runs["part"] == "Table 1"].set_index("method")["value"]
    assert fit["NCE-Radio, defaults"] > fit["Random"] and figures == [f"nce-{k}" for k in range(1, 5)]
