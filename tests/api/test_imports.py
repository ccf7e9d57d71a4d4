"""Serving needs no training or plotting code, and short commands load little."""

import subprocess
import sys

import pytest
from worlds import ROOT, shop

HEAVY = (
    "lightgbm sklearn numba matplotlib jinja2 pandas scipy.optimize scipy.special offpolicy.learning "
    "offpolicy.models.fitting.families offpolicy.models.fitting.training"
)
AT_EXIT = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
DECIDE = """
import json, offpolicy
for name, known in json.load(open("policies.json")).items():
    offpolicy.load(name + ".policy").decide(known["contexts"][0])
"""


def loaded(program, folder, *arguments):
    command = [sys.executable, "-c", AT_EXIT + program, *arguments]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    modules = set(ran.stderr.splitlines()[-1].split())
    assert "offpolicy.logs" in modules
    return modules & set(HEAVY.split())


@pytest.mark.slow
def test_loading_and_deciding_with_every_kind_of_policy():
    assert loaded(DECIDE, ROOT / "tests/stored/v2") <= {"pandas", "scipy.special"}


@pytest.mark.parametrize(
    "command", [["check"], ["predict", ROOT / "tests/stored/v2/trees.policy"]], ids=["check", "predict"]
)
def test_short_commands(command, tmp_path):
    shop(300, skills=[0.5]).to_csv(tmp_path / "a.csv", index=False)
    assert not loaded("from offpolicy.cli.main import main; main()", tmp_path, *command, "a.csv")
