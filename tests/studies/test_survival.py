"""Real processes, killed for real. Every result must equal an undisturbed serial sweep's."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli_w

import bitkiln
from bitkiln import InputError

psutil = pytest.importorskip("psutil")

EXPERIMENT = {
    "data": {"source": "digits"},
    "model": {"hidden": [12]},
    "train": {"epochs": 30, "evaluate_every": 1000},
    "numerics": {"default": "Q6.13", "rounding": "stochastic"},
    "sweep": {"seeds": 12, "grid": {"numerics.default": ["Q6.5", "Q6.9"]}},
}


def outcome(sweep):
    return sweep.results.drop("train_seconds").rows(), sweep.curves.rows()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return outcome(bitkiln.sweep(EXPERIMENT, out=tmp_path_factory.mktemp("serial"), workers=0))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two worker processes, in another folder than any test's."""
    distributed = pytest.importorskip("distributed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cluster"))
        started = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
    with started:
        yield started


@pytest.fixture(params=["local", "dask"])
def where(request):
    if request.param == "local":
        return {"workers": 2}
    return {"scheduler": request.getfixturevalue("cluster").scheduler_address}


@pytest.fixture
def launch():
    Path("study.toml").write_text(tomli_w.dumps(EXPERIMENT))
    started = []

    def start(options, *more):
        flags = [f"--{key}={value}" for key, value in options.items()]
        words = [sys.executable, "-m", "bitkiln", "sweep", "study.toml", "--out=out", *flags, *more]
        started.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stored():
    try:
        return len(bitkiln.load_sweep("out").results)
    except InputError:
        return 0


def test_a_killed_sweep_resumes(where, launch, undisturbed):
    process = launch(where)
    until(stored)
    children = psutil.Process(process.pid).children(recursive=True)
    for each in (psutil.Process(process.pid), *children):
        assert not [c for c in each.net_connections() if c.status == psutil.CONN_LISTEN]
    process.kill()
    process.wait()
    before = stored()
    assert before < 24
    until(lambda: not any(map(alive, children)))
    resumed = bitkiln.sweep("study.toml", out="out", **where)
    assert resumed.summary()["reused"] == before
    assert outcome(resumed) == undisturbed


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_worker_loses_nothing(where, request, undisturbed):
    others, killed = set(psutil.Process().children()), []

    def kill_one(_, done, total):
        if done != 3:
            return
        if "scheduler" in where:
            victim = psutil.Process(request.getfixturevalue("cluster").workers[0].pid)
        else:
            ours = set(psutil.Process().children()) - others
            victim = next(each for each in ours if "popen_loky" in " ".join(each.cmdline()))
        victim.kill()
        killed.append(victim)

    done = bitkiln.sweep(EXPERIMENT, out="out", progress=kill_one, **where)
    assert killed
    assert outcome(done) == undisturbed


def test_two_sweeps_share_a_folder(where, launch, undisturbed):
    where = {"workers": 1} if "workers" in where else where
    both = launch(where), launch(where, "--set", "sweep.seeds=8")
    assert [process.wait() for process in both] == [0, 0]
    short, whole = sorted(
        map(bitkiln.load_sweep, Path("out").glob("sweep-*")), key=lambda s: s.seeds
    )
    assert outcome(whole) == undisturbed
    assert outcome(short)[0] == [row for row in undisturbed[0] if row[1] < 8]


def test_ctrl_c_says_how_to_go_on(launch):
    process = launch({"workers": 2}, "--set", "sweep.seeds=500")
    until(stored)
    process.send_signal(signal.SIGINT)
    messages = process.communicate()[1]
    assert process.returncode == 130
    assert "run it again to continue" in messages
    assert "Traceback" not in messages
    assert "Unfinished" in bitkiln.report("out").path.read_text()


def test_a_run_that_always_kills_its_worker_is_recorded(small):
    Path("fatal.py").write_text(
        "import multiprocessing, os\n"
        "from bitkiln.rules.mlp import MlpSettings, mlp\n"
        "def rule(step, hidden):\n"
        "    if step.batch == 20 and multiprocessing.parent_process():\n"
        "        os._exit(3)\n"
        "    mlp(step, hidden, MlpSettings(), 0)\n"
    )
    small["model"]["rule"] = "fatal.py:rule"
    small["sweep"] = {"seeds": 1, "baseline": "none", "grid": {"train.batch": [20, 10]}}
    done = bitkiln.sweep(small, out="out", workers=1)
    assert done.results["status"].to_list() == ["crashed", "ok"]
    assert "worker died" in done.crashes[0]


def test_dask_workers_need_no_files(cluster, small):
    shipped = Path(__file__).parents[2] / "docs/examples/feedback_alignment.py"
    Path("rule.py").write_text(shipped.read_text())
    Path("rows.csv").write_text(
        "a,b,kind\n" + "".join(f"{n % 7},{n % 5},{n % 2}\n" for n in range(80))
    )
    small["data"] = {"source": "rows.csv", "label": "kind"}
    small["model"]["rule"] = "rule.py:feedback_alignment"
    serial = bitkiln.sweep(small, out="serial", workers=0)
    loaded, data = (
        bitkiln.load_experiment(small),
        bitkiln.data.load(bitkiln.load_experiment(small).data),
    )
    Path("rule.py").unlink()
    Path("rows.csv").unlink()
    remote = bitkiln.sweep(loaded, data=data, out="out", scheduler=cluster.scheduler_address)
    assert outcome(remote) == outcome(serial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": -1}, "Use 1 to 1024"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:port"}, "Use one"),
        ({"scheduler": "tcp://127.0.0.1:port"}, "No Dask scheduler answers"),
    ],
)
def test_impossible_workers_are_refused(small, options, message):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match=message):
        bitkiln.sweep(small, **options)
