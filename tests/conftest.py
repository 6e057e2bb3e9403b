import pytest

from streamelm.engine import plan
from streamelm.estimators import base


@pytest.fixture
def kernels(monkeypatch):
    """Send small inputs, meant for NumPy or BLAS, through the kernels that large ones get."""
    monkeypatch.setattr(plan, "SMALL_FLOPS", 0)
    monkeypatch.setattr(plan, "NARROW_BLOCK_CELLS", 0)
    monkeypatch.setattr(base, "FEW_CELLS", 0)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STREAMELM_TRACEBACK", raising=False)
