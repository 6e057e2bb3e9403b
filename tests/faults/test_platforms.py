"""Kernel caches, mounts, the names of outputs, and the dependencies."""

import errno
import os
import re
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numba.core.caching import IndexDataCacheFile

import streamelm
from streamelm.backends.kernels.jit import Kernel
from streamelm.data.files import local_stamp
from streamelm.data.source import Source
from streamelm.engine.checkpoint import Checkpoints
from support import refusal, run, store, table

ROOT = Path(__file__).parents[2]


def total(values):
    return values.sum()


def is_compiled_anew():
    kernel = Kernel(total)
    assert kernel(np.arange(5)) == 10
    (compiled,) = kernel._compiled.values()
    return not compiled.stats.cache_hits


def with_other_code(data):
    """Still a whole pickle."""
    return data.replace(b"total", b"tOtal")


@pytest.fixture
def kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-40], lambda data: bytes(len(data)), with_other_code],
    ids=["empty", "truncated", "zeroed", "altered"],
)
def test_a_damaged_kernel_cache_costs_one_compilation(kernel_cache, suffix, damage):
    assert is_compiled_anew()
    (path,) = kernel_cache.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert is_compiled_anew()
    assert not is_compiled_anew()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_full_kernel_cache(kernel_cache, monkeypatch, is_damaged):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if is_damaged:
        assert is_compiled_anew()
        next(kernel_cache.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert is_compiled_anew()


def test_a_stamp_outlasts_a_new_inode_number():
    same = {"st_size": 1, "st_mtime_ns": 2, "st_ctime_ns": 3}
    before, after = (SimpleNamespace(st_ino=n, st_dev=n, **same) for n in (4, 5))
    assert local_stamp(before) == local_stamp(after)


def zipped(x):
    shutil.rmtree("x.zarr", ignore_errors=True)
    return shutil.make_archive(store("x.zarr", x), "zip", "x.zarr")


def version_of(data):
    return Checkpoints(Path("unused")).version(streamelm.open_data(data))[0]


def test_a_zipped_store_is_known_without_reading_it(monkeypatch):
    monkeypatch.setattr(Source, "stream_all", lambda _: pytest.fail("it was hashed"))
    before = version_of(zipped(table()))
    assert version_of("x.zarr.zip") == before
    assert version_of(zipped(table(seed=1))) != before


def test_an_open_store_of_another_kind_is_known_by_its_values():
    array = zarr.create_array(zarr.storage.MemoryStore(), data=table())
    before = version_of(array)
    array[-1, -1] += 1
    assert version_of(array) != before


@pytest.mark.parametrize(
    "name",
    ["c.npy.gz", "c.npy.GZ", "c.parquet.bz2", "c.zarr.xz", "c.npy.zst", "c.lz4", "c.zarr.zip"],
)
def test_no_output_is_named_as_compressed(name):
    run("fit", store("x.zarr", table()), "--L", 5, "-o", "m.npz")
    sp.save_npz("sparse.npz", sp.csr_array(table()))
    for words in (
        ["transform", "m.npz", "x.zarr"],
        ["convert", "x.zarr"],
        ["convert", "sparse.npz"],
    ):
        assert "cannot be written as" in refusal(*words, "-o", name)


def test_no_model_is_named_as_compressed():
    assert "leave that suffix out" in refusal("fit", store("x.zarr", table()), "-o", "m.npz.gz")


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].values()
    lines = [*project["dependencies"], *(line for extra in extras for line in extra)]
    return {re.match(r"[\w-]+", line)[0]: line for line in lines}


@pytest.mark.parametrize(
    "name", ["dask", "distributed", "numba", "scikit-learn", "scipy", "xarray", "zarr"]
)
def test_a_dependency_whose_private_parts_are_called_is_bounded(name):
    assert "<" in requirements()[name]


def test_the_gpu_extra_brings_the_cuda_libraries():
    assert "[ctk]" in requirements()["cupy-cuda12x"]
