"""Killed commands and full disks."""

import json
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import zarr

import streamelm
from support import (
    finish,
    invoke,
    relative_error,
    run,
    spawn,
    spawn_eager,
    store,
    table,
    tiled_store,
    wait_until,
)

FIT = ("fit", "x.zarr", "--L", 300, "-o", "m.npz", "--json")
ROWS = 4096 * 100


@pytest.fixture
def data():
    tiled_store("x.zarr", table(4096, 1024, dtype="u1"), 100)


def interrupt(number=signal.SIGKILL):
    command = spawn_eager(*FIT)
    wait_until(lambda: any(Path().glob("m.npz.checkpoint/*.npz")))
    command.send_signal(number)
    assert "Traceback" not in command.communicate()[1]
    assert command.returncode != 0
    assert not Path("m.npz").exists()


@pytest.mark.parametrize(
    ("number", "more"),
    [(signal.SIGINT, []), (signal.SIGTERM, ["--force"]), (signal.SIGKILL, ["--workers", 3])],
)
def test_fit_goes_on_from_its_checkpoint(data, number, more):
    interrupt(number)
    out, err = finish(spawn(*FIT, *more))
    assert "Resuming" in err
    assert json.loads(out)["rows"] == ROWS
    assert sorted(os.listdir()) == ["m.npz", "x.zarr"]
    wanted = streamelm.SELMAE(300).fit("x.zarr").components_
    assert relative_error(streamelm.load("m.npz").components_, wanted) < 1e-6


@pytest.mark.parametrize("change", ["settings", "data", "checkpoint"])
def test_checkpoint_is_not_used_after_a_change(data, change):
    interrupt()
    if change == "data":
        zarr.open_array("x.zarr")[0, 0] += 1
    if change == "checkpoint":
        path = next(Path().glob("m.npz.checkpoint/*.npz"))
        path.write_bytes(path.read_bytes()[:-999])
    out, err = finish(spawn(*FIT, *["--activation", "tanh"] * (change == "settings")))
    assert "starting anew" in err
    assert json.loads(out)["rows"] == ROWS
    assert sorted(os.listdir()) == ["m.npz", "x.zarr"]


@pytest.mark.parametrize("name", ["out.zarr", "out.npy"])
def test_killed_transform_spares_the_old_output(data, name):
    small = store("small.zarr", table(50, 1024, dtype="u1"))
    run("fit", small, "--L", 300, "-o", "m.npz")
    run("transform", "m.npz", small, "-o", name)
    command = spawn("transform", "m.npz", "x.zarr", "-o", name, "--force")
    wait_until(lambda: any(Path().glob(f".{name}.partial*")))
    command.kill()
    command.communicate()
    opened = np.load if name.endswith("npy") else lambda path: zarr.open_array(path, mode="r")
    assert opened(name).shape == (50, 300)
    with pytest.raises((ValueError, EOFError, FileNotFoundError)):
        opened(next(Path().glob(f".{name}.partial*")))
    assert invoke("transform", "m.npz", small, "-o", name, "--force").exit_code == 0
    assert not any(Path().glob(".*partial*"))


@pytest.mark.parametrize("words", [("fit",), ("transform", "m.npz")])
def test_no_room_for_the_output(words):
    run("fit", store("x.zarr", table()), "--L", 40, "-o", "m.npz")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = spawn(*words, "x.zarr", "-o", "out", preexec_fn=limit_file_size)
    assert "out cannot be written: File too large" in command.communicate()[1]
    assert command.returncode == 1
    assert sorted(os.listdir()) == ["m.npz", "x.zarr"]


@pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
def test_own_earlier_passes_are_not_taken_for_another_job(monkeypatch, caplog):
    monkeypatch.setattr("streamelm.engine.checkpoint.SHORTEST_INTERVAL", 0)
    monkeypatch.setattr("streamelm.engine.checkpoint.TIME_SHARE", 1e9)
    with caplog.at_level("INFO", "streamelm"):
        streamelm.NMF(3, max_passes=3, checkpoint="saved").fit(np.eye(50))
    assert "anew" not in caplog.text
