"""An output replaces only a file of its own kind, and a stopped command leaves nothing behind."""

import gzip
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from worlds import FIXED, learned, shop

import offpolicy as op
from offpolicy.data.output import whole_file

SHARP = "--method dr --l2 1e-3 --clip 10 --variance-penalty 1 --temperature 0.01"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and signals")


@pytest.fixture
def logs(cli):
    table = shop(3000)
    table.to_csv("good.csv", index=False)
    table.assign(reward=table["reward"].sample(frac=1, random_state=0).to_numpy()).to_csv(
        "noise.csv", index=False
    )
    table[["x"]].assign(user=table.index).to_csv("users.csv", index=False)
    table[:50].to_csv("precious.csv", index=False)


@pytest.mark.slow
def test_a_policy_that_shipped_is_replaced_only_by_one_that_ships(cli, logs):
    assert cli(f"learn good.csv {SHARP} -o live.policy").status == 0
    for options in ("noise.csv", "good.csv --test 0"):
        ran = cli(f"learn {options} {SHARP} -o live.policy")
        assert ran.status == 1
        assert "a policy that shipped" in ran.err
        assert op.load("live.policy").decision == "ship"
    assert cli(f"learn good.csv {SHARP} --seed 1 -o live.policy").status == 0
    assert cli("predict live.policy good.csv").err == ""

    assert cli(f"learn noise.csv {SHARP} -o live.policy --force").status == 0
    assert "did not ship" in cli("predict live.policy good.csv").err
    assert cli(f"learn noise.csv {SHARP} -o live.policy").status == 0
    ran = cli(f"learn noise.csv {SHARP} -o live.policy --against ./live.policy")
    assert ran.status == 1
    assert "the baseline" in ran.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"learn good.csv {SHARP} -o OUT",
        f"learn good.csv {SHARP} -o new.policy --report OUT",
        "evaluate good.csv --policy uniform --report OUT",
        "compare good.csv --policy uniform --policy always:c --report OUT",
        "predict a.policy good.csv -o OUT",
        "join users.csv --events users.csv --on user -o OUT",
        "simulate amounts --rows 100 -o OUT",
    ],
    ids=lambda line: line.split()[0] + line.split()[-2],
)
def test_an_output_replaces_its_own_kind_and_no_other(cli, logs, line):
    learned("linear")[0].policy.save("a.policy")
    before = Path("precious.csv").read_bytes()
    ran = cli(line.replace("OUT", "precious.csv"))
    assert ran.status == 2
    assert "--force" in ran.err
    assert Path("precious.csv").read_bytes() == before
    Path("out.csv").touch()
    assert [cli(line.replace("OUT", "out.csv")).status for _ in range(2)] == [0, 0]


def test_force_never_writes_over_an_input(cli, logs):
    os.link("good.csv", "same.csv")
    for name in ("good.csv", "same.csv"):
        assert "also an input" in cli(f"learn good.csv -o {name} --force").err
    assert cli(f"learn good.csv {SHARP} -o precious.csv --force").status == 0


@pytest.mark.slow
def test_python_is_as_careful(cli, logs):
    shipped = op.learn(op.read_log("good.csv"), method="dr", **FIXED | {"temperature": 0.01})
    for write in (shipped.policy.save, shipped.report, shipped.evaluation.report):
        with pytest.raises(op.InputError, match="force=True"):
            write("precious.csv")
    shipped.policy.save("live.policy")
    trial = op.learn(op.read_log("noise.csv"), method="dr", **FIXED).policy
    with pytest.raises(op.InputError, match="did not ship"):
        trial.save("live.policy")
    trial.save("live.policy", force=True)
    assert op.load("live.policy").decision == trial.decision != "ship"


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_part_file_is_no_more_open_than_what_it_replaces(mode, tmp_path):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    with whole_file(path) as part:
        part.write_text("secret")
        assert not part.stat().st_mode & 0o077
    assert stat.S_IMODE(path.stat().st_mode) == mode


@posix_only
@pytest.mark.slow
def test_sigterm_leaves_nothing_behind(cli, tmp_path):
    """The model hangs while a part file and an unpacked copy of the contexts are open."""
    Path("slow.py").write_text(
        "import pathlib, time\ndef rule(rows):\n    pathlib.Path('busy').touch()\n    time.sleep(60)\n"
    )
    Path("rows.csv.gz").write_bytes(gzip.compress(b"x\n1\n2\n"))
    (scratch := tmp_path / "scratch").mkdir()
    line = [
        sys.executable,
        *["-m", "offpolicy", "predict", "python:slow:rule", "rows.csv.gz", "-o", "out.csv"],
    ]
    with subprocess.Popen(line, env=os.environ | {"TMPDIR": str(scratch)}) as job:
        while job.poll() is None and not Path("busy").exists():
            time.sleep(0.05)
        left = [*scratch.iterdir(), *Path().glob(".*.part")]
        job.terminate()
    assert len(left) == 2
    assert job.returncode == -signal.SIGTERM
    assert not any(path.exists() for path in left)


@posix_only
@pytest.mark.parametrize(
    "line",
    ["check good.csv.gz", "check good.json.gz", "join users.csv --events users.csv --on user -o a.csv"],
)
def test_a_temporary_folder_without_room_is_named(cli, logs, line):
    import resource

    Path("good.csv.gz").write_bytes(gzip.compress(Path("good.csv").read_bytes()))
    shop(3000).to_json("good.json.gz", orient="records")
    ran = subprocess.run(
        [sys.executable, "-m", "offpolicy", *line.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 2
    assert "TMPDIR" in ran.stderr
    assert "Traceback" not in ran.stderr
