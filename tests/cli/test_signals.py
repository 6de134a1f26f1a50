"""Real processes, stopped in the middle of native code."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bitkiln

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

SETTINGS = ["train.epochs=200", "train.evaluate_every=0", "numerics.rounding=stochastic"]
# The usual command, but with a checkpoint every 50 ms, and Ctrl-C heard even in a background job.
LAUNCH = """
import signal, bitkiln.cli, bitkiln.training.run
signal.signal(signal.SIGINT, signal.default_int_handler)
bitkiln.training.run._CHECKPOINT_SECONDS = 0.05
bitkiln.cli.main()
"""


def start(*options):
    settings = [f"--set={setting}" for setting in SETTINGS]
    arguments = ["train", "digits-v0", *settings, "--out", "run", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", LAUNCH, *arguments], **pipes)


def checkpoint():
    path = Path("run/checkpoint.safetensors")
    return path.read_bytes() if path.exists() else None


def stop_after_a_checkpoint(number, *options):
    before, process = checkpoint(), start(*options)
    while checkpoint() == before and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(number)
    return *process.communicate(timeout=60), process.returncode


def test_ctrl_c_and_sigkill_change_no_bit():
    out, err, status = stop_after_a_checkpoint(signal.SIGINT)
    assert (status, out) == (130, "") and "--resume" in err and "Traceback" not in err
    assert stop_after_a_checkpoint(signal.SIGKILL, "--resume")[2] == -signal.SIGKILL
    leftover = Path("run", f".{'0' * 32}.bitkiln-partial")  # as from a kill in mid-write
    leftover.write_bytes(b"half")
    result = json.loads(start("--resume").communicate(timeout=120)[0])
    assert result["weights_sha256"] == bitkiln.train("digits-v0", overrides=SETTINGS).weights_sha256
    assert not leftover.exists() and checkpoint() is None
