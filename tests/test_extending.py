"""The method and the format that docs/design.md adds, as modules outside the package."""

import ast
import os
import sys
from pathlib import Path

import numpy as np

import streamelm
from streamelm.data.readers import formats
from streamelm.methods.registry import METHODS
from support import assert_is_pca_of, finish, spawn, table
from test_docs import ROOT, examples

METHOD, FORMAT = examples(ROOT / "docs/design.md", "py")


def test_a_new_method_passes_the_contract():
    Path("own_method.py").write_text(METHOD)
    words = ["-p", "own_method", "-p", "no:cacheprovider", "-n0", "-v", "-k", "top or agree"]
    process = spawn(
        ROOT / "tests/test_contract.py",
        *words,
        program=[sys.executable, "-m", "pytest"],
        env=os.environ | {"PYTHONPATH": os.getcwd()},
    )
    passed = [line for line in finish(process)[0].splitlines() if "PASSED" in line]
    for test in ("scikit_learn_checks", "save_and_load", "added_and_merged", "commands"):
        assert any(test in line and "top" in line.lower() for line in passed)


def test_a_new_format_is_read(monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS])
    Path("own_format.py").write_text(FORMAT)
    monkeypatch.syspath_prepend(os.getcwd())
    __import__("own_format")
    x = table(300, 7)
    Path("x.rows").write_bytes(b"ROWSFILE" + np.array(x.shape, "<i8").tobytes() + x.tobytes())
    assert_is_pca_of(streamelm.PCA(3).fit("x.rows"), x)


def test_no_code_compares_a_methods_name():
    for path in [*ROOT.glob("streamelm/**/*.py"), *ROOT.glob("cli/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare | ast.MatchValue):
                constants = {
                    each.value for each in ast.walk(node) if isinstance(each, ast.Constant)
                }
                assert constants.isdisjoint(METHODS), f"{path.name}:{node.lineno}"
