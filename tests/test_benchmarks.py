"""The benchmarks run, on tiny data. Nothing here looks at a time."""

import struct
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import choosing, paper, speed
from benchmarks.cells import Cell
from benchmarks.data import Data
from support import labelled


@pytest.mark.parametrize(
    ("command", "peer"), [("fit", "numpy_loop"), ("transform", "numpy_transform")]
)
def test_peers_give_our_answers(command, peer, tmp_path, monkeypatch):
    monkeypatch.setitem(
        speed.GROUPS, "headline", [Cell(command, Data(900, 64), "selm", 10, (peer,))]
    )
    result = CliRunner().invoke(speed.main, ["headline", "--data", str(tmp_path), "--repeats", "1"])
    assert result.exit_code == 0, result.output
    assert peer in result.output


def test_paper_on_files_like_small_norb(monkeypatch):
    monkeypatch.setattr(
        paper,
        "load_iris",
        lambda **_: (np.random.default_rng(0).random((12, 4)), np.arange(12) % 3),
    )
    labels = np.arange(60, dtype="<i4") % 5
    pictures = np.random.default_rng(0).integers(40, size=(60, 2, 96, 96), dtype="u1")
    pictures[np.arange(60), :, 10 * labels] = 255
    Path("dat.mat").write_bytes(
        struct.pack("<6I", 0x1E3D4C55, 4, *pictures.shape) + pictures.tobytes()
    )
    Path("cat.mat").write_bytes(struct.pack("<5I", 0x1E3D4C54, 1, 60, 1, 1) + labels.tobytes())
    rows = paper.load("dat.mat", "cat.mat")
    assert rows.x[7].reshape(2, 32, 32)[1, 5, 9] == pytest.approx(
        pictures[7, 1, 15:18, 27:30].mean()
    )
    np.testing.assert_array_equal(rows.y, labels)
    words = "dat.mat dat.mat --labels cat.mat --test-labels cat.mat --L 4,8 --nodes 20"
    words += " --trials 1 --max-passes 2"
    result = CliRunner().invoke(paper.main, words.split(), catch_exceptions=False)
    assert all(name in result.output for name in paper.ALGORITHMS)
    assert Path("figure-4.png").exists()
    assert Path("figure-5.png").exists()


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("kept d.npz", "`selm --hidden 1000`"),
        ("clusters d.npz --labels y", "d.npz"),
        ("text d.npz y d.npz y", "`pc-elm --L 300`"),
    ],
)
def test_the_tables_for_choosing_a_method(words, line):
    x, y = labelled(300, 240)
    np.savez("d.npz", X=x, y=y)
    assert line in CliRunner().invoke(choosing.main, words.split(), catch_exceptions=False).output
