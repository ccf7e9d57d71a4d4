"""Running one job in a process of its own. This process stays small: a child's peak memory starts at ours."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = {
    # Open Bandit Pipeline's own pins rule out Python 3.11, so what it imports is installed beside it.
    "obp": [
        "--no-deps --ignore-requires-python obp==0.5.7",
        "torch==2.13.0 scikit-learn pandas seaborn pyyaml tqdm mypy_extensions pyarrow",
    ],
    "vw": ["vowpalwabbit==9.11.9 vw-estimators==0.2.2 pyarrow numpy"],
    "gensim": ["gensim==4.4.0"],
    "implicit": ["implicit==0.7.3"],
    "rectools": ["torch==2.13.0", "rectools[torch]==0.19.0"],
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Cost:
    """What a process took, and what it printed. Indexing reads a key of the JSON on its last line."""

    cpu: float
    wall: float
    megabytes: float
    output: str

    def __getitem__(self, key):
        return json.loads(self.output.splitlines()[-1])[key]


@cache
def python_of(peer):
    """Return the Python of a peer's own environment, which is installed on first use."""
    folder = HERE.parent / ".peers" / peer
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for line in PEERS[peer]:
            subprocess.run(
                [folder / "bin" / "python", "-m", "pip", "install", "-q", *line.split()], check=True
            )
        (folder / "ready").touch()
    return folder / "bin" / "python"


def timed(*command):
    """Run a command with one BLAS thread, and return its `Cost`. Exit if it fails."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=errors, env=os.environ | ONE_THREAD
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{errors.read()[-3000:]}\nfailed: {' '.join(map(str, command))}")
        return Cost(
            cpu=usage.ru_utime + usage.ru_stime,
            wall=wall,
            megabytes=usage.ru_maxrss / 1024,
            output=out.read(),
        )


def job(name, *arguments, peer=None):
    """Time a script of jobs/, in this environment or in that of `peer`."""
    return timed(python_of(peer) if peer else sys.executable, HERE / "jobs" / f"{name}.py", *arguments)


def offpolicy(line):
    """Time an offpolicy command line."""
    return timed(sys.executable, "-m", "offpolicy", *line.split())


def table(title, header, rows):
    """Print a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
