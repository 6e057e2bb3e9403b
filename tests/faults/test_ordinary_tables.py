"""Tables and vector files as people have them give what a clean copy gives."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamelm import PCA, ELMClassifier, StreamelmError, load, open_data
from support import assert_is_pca_of, refusal, rows_of, run, table

X = table(120, 6, dtype="f8")
FRAME = pd.DataFrame(X, columns=list("abcdef"))
BY_GENE = pd.DataFrame(X.T, FRAME.columns, [f"cell{i}" for i in range(120)])


@pytest.mark.parametrize("form", ["t.tsv", "t.parquet", "frame"])
def test_a_sample_in_each_column(form):
    def saved(frame):
        frame.to_csv("t.tsv", sep="\t")
        frame.to_parquet("t.parquet")
        return frame if form == "frame" else form

    model = PCA(3).fit(open_data(saved(BY_GENE), sample_axes=1))
    assert_is_pca_of(model, X)
    assert list(model.feature_names_in_) == list("abcdef")
    wanted = model.transform(FRAME)
    assert_allclose(wanted, PCA(3).fit_transform(X), atol=1e-4)
    assert_allclose(model.transform(saved(BY_GENE[::-1])), wanted, atol=1e-4)
    model.transform(saved(BY_GENE), out="codes.parquet")
    assert list(pd.read_parquet("codes.parquet")["sample"]) == list(BY_GENE.columns)


def test_a_transposed_table_drops_its_own_columns_and_takes_labels():
    BY_GENE.assign(length=range(6)).to_csv("t.csv")
    Path("y.txt").write_text("cat\ndog\n" * 60)
    words = "--sample-axes", 1, "--drop", "length", "--labels", "y.txt"
    run("convert", "t.csv", *words, "-o", "x.zarr")
    assert_allclose(rows_of("x.zarr"), X)
    run("fit", "t.csv", *words[:4], "--method", "pca", "--L", 2, "-o", "m.npz")
    BY_GENE.to_csv("u.csv")
    for name in ("codes.zarr", "codes.npy", "codes.h5ad"):
        run("transform", "m.npz", "u.csv", "-o", name)
        assert_allclose(rows_of(name), load("m.npz").transform(FRAME), atol=1e-4)


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_an_empty_shard(empty):
    os.mkdir("t")
    parts = [FRAME[:50], FRAME[50:]]
    parts.insert(empty, FRAME[:0])
    for i, part in enumerate(parts):
        part.to_parquet(f"t/{i}.parquet")
    assert_array_equal(rows_of("t"), X)


@pytest.mark.parametrize("null", [0, 1])
@pytest.mark.parametrize("column", ["a", "note", "vector"])
def test_a_part_with_a_column_of_no_type(null, column):
    os.mkdir("t")
    whole = FRAME.assign(note="text", **({"vector": X.tolist()} if column == "vector" else {}))
    for i, part in enumerate([whole[:60], whole[60:]]):
        part = part.assign(**{column: None}) if i == null else part
        part.to_parquet(f"t/{i}.parquet", index=False)
    wanted = X.copy()
    wanted[60 * null : 60 * null + 60, : {"a": 1, "note": 0, "vector": 6}[column]] = np.nan
    assert_array_equal(rows_of("t"), wanted)
    PCA(2, missing="mean").fit("t").transform("t", out="codes.parquet")
    assert pd.read_parquet("codes.parquet")["note"].count() == (60 if column == "note" else 120)


def test_partition_columns_are_labels_and_ids_but_not_data():
    whole = FRAME.assign(kind=np.repeat(["a b", "c"], 60), year=np.repeat([9, 10, 9, 10], 30))
    whole.to_parquet("t", partition_cols=["kind", "year"])
    assert_array_equal(rows_of("t"), X)
    assert_array_equal(rows_of("t", rows="kind=c"), X[60:])
    assert list(ELMClassifier(5).fit("t", "kind").classes_) == ["a b", "c"]
    assert list(ELMClassifier(5).fit("t", "year").classes_) == [9, 10]
    PCA(2).fit("t").transform("t", out="codes.parquet")
    assert pd.read_parquet("codes.parquet")[["kind", "year"]].equals(whole[["kind", "year"]])
    by_arrow = ds.dataset("t", partitioning="hive")
    assert_is_pca_of(PCA(3).fit(by_arrow), X)
    assert list(ELMClassifier(5).fit(by_arrow, "kind").classes_) == ["a b", "c"]


OBJECTS = {
    "table": pq.read_table,
    "batch": lambda path: pq.read_table(path).combine_chunks().to_batches()[0],
    "dataset": ds.dataset,
    "dataset in memory": lambda path: ds.dataset(pq.read_table(path)),
    "filtered dataset": lambda path: ds.dataset(path).filter(ds.field("name") != "none"),
    "scanner": lambda path: ds.dataset(path).scanner(),
    "reader": lambda path: pq.read_table(path).to_reader(),
    "polars": pl.read_parquet,
    "lazy polars": pl.scan_parquet,
}


@pytest.mark.parametrize("kind", OBJECTS)
@pytest.mark.parametrize("numbers", [FRAME, pd.DataFrame({"vector": X.tolist()})])
def test_arrow_and_polars_objects(kind, numbers):
    numbers.assign(name=["p", "q"] * 60).to_parquet("t.parquet", row_group_size=50)
    assert_array_equal(rows_of(OBJECTS[kind]("t.parquet"), rows="45:110"), X[45:110])
    model = ELMClassifier(5).fit(OBJECTS[kind]("t.parquet"), "name")
    assert list(model.classes_) == ["p", "q"]
    model = PCA(3).fit(OBJECTS[kind]("t.parquet"))
    assert_is_pca_of(model, X)
    model.transform(OBJECTS[kind]("t.parquet"), out="codes.parquet")
    assert list(pd.read_parquet("codes.parquet")["name"]) == ["p", "q"] * 60


def test_single_arrow_columns_and_nulls():
    assert_array_equal(rows_of(pa.array(X.tolist())), X)
    assert_array_equal(rows_of(pl.Series(X.tolist())), X)
    assert_array_equal(rows_of(pa.table({"a": [1, None], "b": [3, 4]})), [[1, 3], [np.nan, 4]])
    assert_array_equal(rows_of(pa.array([[1, None], [3, 4]])), [[1, np.nan], [3, 4]])
    with pytest.raises(StreamelmError, match="pass a Table"):
        open_data(pa.schema([]))


def test_an_arrow_dataset_is_not_overwritten():
    FRAME.to_parquet("t.parquet")
    with pytest.raises(StreamelmError, match="input"):
        PCA(2).fit(X).transform(ds.dataset("t.parquet"), out="t.parquet", overwrite=True)


def test_arrow_tables_need_no_pandas():
    FRAME.assign(name=["p", "q"] * 60).to_parquet("t.parquet")
    script = """
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
import pyarrow.parquet, streamelm
table = pyarrow.parquet.read_table("t.parquet")
print(*streamelm.ELMClassifier(5).fit(table, "name").classes_)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "p q\n"


SPELLINGS = {
    "python": lambda row: str(row.tolist()),
    "numpy": lambda row: np.array2string(row, precision=17, max_line_width=50),
    "scalars": lambda row: str(list(row)),
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("sep", [",", "\t", ";"])
@pytest.mark.parametrize("others", [{}, {"score": X[:, 0], "text": "one, two"}])
@pytest.mark.parametrize("header", [True, False])
def test_lists_written_as_text(spelling, sep, others, header):
    frame = pd.DataFrame({**others, "vector": list(map(SPELLINGS[spelling], X))})
    frame.to_csv("t.csv", sep=sep, index=False, header=header)
    assert_allclose(rows_of("t.csv"), X)


@pytest.mark.parametrize(
    ("cell", "words"),
    [("[1, 2]", "Row 100"), ("[1 2 ... 3]", "Parquet"), ("[1, 2, 3, 4, 5, x]", "--drop")],
)
def test_flawed_lists(cell, words):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "vector": list(map(str, X.tolist()))})
    frame.loc[100, "vector"] = None
    frame.to_csv("t.csv", index=False)
    assert_array_equal(np.flatnonzero(np.isnan(rows_of("t.csv")).all(1)), [100])
    frame.loc[100, "vector"] = cell
    frame.to_csv("t.csv", index=False)
    assert words in refusal("fit", "t.csv")
    assert_allclose(rows_of("t.csv", drop="vector"), X[:, :2])


def test_a_last_column_of_names_with_numbers():
    FRAME.assign(name=[f"item {i}" for i in range(120)]).to_csv("t.csv", index=False)
    assert_allclose(rows_of("t.csv"), X)


@pytest.mark.parametrize("first_line", ["", "120 6\n"])
@pytest.mark.parametrize("end", ["\n", " \n"])
def test_word2vec_and_glove_text(first_line, end):
    words = ["the", ",", '"', "1990", "#", "'s", "[1]", *(f"w{i}" for i in range(113))]
    lines = (f"{word} {' '.join(map(str, row))}{end}" for word, row in zip(words, X, strict=True))
    Path("w.txt").write_text(first_line + "".join(lines))
    assert_allclose(rows_of("w.txt"), X)


VECTOR_TYPES = {"fvecs": "f4", "dvecs": "f8", "ivecs": "i4", "bvecs": "u1"}
VECTOR_TYPES |= {"fbin": "f4", "ibin": "i4", "u8bin": "u1", "i8bin": "i1"}


@pytest.mark.parametrize(("suffix", "dtype"), VECTOR_TYPES.items())
def test_vector_files(suffix, dtype):
    x, path = table(50, 7, dtype=dtype), Path(f"base.{suffix}")
    if suffix.endswith("vecs"):
        path.write_bytes(b"".join(np.int32(7).tobytes() + row.tobytes() for row in x))
    else:
        path.write_bytes(np.uint32(x.shape).tobytes() + x.tobytes())
    assert_array_equal(rows_of(path), x)
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in refusal("fit", path)
