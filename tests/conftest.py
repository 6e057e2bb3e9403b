import pytest

from streamelm.engine import plan


@pytest.fixture
def kernels(monkeypatch):
    """Send small inputs, which would be done in NumPy, through the kernels that large ones get."""
    monkeypatch.setattr(plan, "SMALL_FLOPS", 0)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STREAMELM_TRACEBACK", raising=False)
