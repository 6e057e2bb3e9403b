"""Text gives the clean file's result, or a refusal with the option that settles it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamelm import StreamelmError, open_data
from streamelm.data.labels import values_of
from support import refusal, rows_of, table

X = (20 + table(400, 4, dtype="f8")).round(3)


def write(lines, name="t.csv"):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def lines_of(rows, separator=","):
    return [separator.join(map(str, row)) for row in rows]


@pytest.mark.parametrize(("header_end", "every"), [("", 1), (",", 1), (",", 400), ("", 2)])
def test_lines_that_end_in_a_separator(header_end, every):
    lines = [line + ("," if i % every == 0 else "") for i, line in enumerate(lines_of(X))]
    path = write([f"a,b,c,d{header_end}", *lines])
    assert open_data(path).schema.columns == tuple("abcd")
    np.testing.assert_array_equal(rows_of(path), X)


def test_a_header_that_lacks_a_name():
    assert "3 names for 4 columns" in refusal("info", write(["a,b,c", *lines_of(X)]))


@pytest.mark.parametrize(
    "header", ["4000,3996,3992,3988", "450,520,630,900", "7,2,11,3", "0.5,1.0,1.5,2.0"]
)
def test_a_header_of_numbers(header):
    path = write([header, *lines_of(X)])
    assert "--header" in refusal("info", path)
    np.testing.assert_array_equal(rows_of(path, header=True), X)


@pytest.mark.parametrize(
    "units", [",kg,m/s,°C,%", ",[-],[t],[ha],[a]", "-,1,1,K,-", ",mm,,,", "Units,-,-,-,-"]
)
def test_a_line_of_units_is_no_row(units):
    path = write(["plot,a,b,c,d", units, *(f"p,{line}" for line in lines_of(X))])
    assert open_data(path).schema.columns == tuple("abcd")
    np.testing.assert_array_equal(rows_of(path), X)
    np.testing.assert_array_equal(values_of(open_data(X, labels="t.csv/b").labels), X[:, 1:2])


@pytest.mark.parametrize("line", ["-,-,-,-", "-,,n/a,-", "acres,head,bales,tons"])
def test_a_line_of_units_or_of_missing_values(line):
    assert "may hold units" in refusal("info", write(["a,b,c,d", line, *lines_of(X)]))


@pytest.mark.parametrize("mark", ["NA", "", "-"])
def test_a_first_row_of_missing_values_is_data(mark):
    missing = ",".join(["p", *[mark] * 4])
    path = write(["plot,a,b,c,d", missing, missing, *(f"p,{line}" for line in lines_of(X))])
    np.testing.assert_array_equal(rows_of(path), np.vstack([np.full((2, 4), np.nan), X]))


def test_ordinary_first_rows_are_data(rng):
    for width in (2, 3, 5, 12):
        for _ in range(8):
            x = rng.normal(size=(30, width)) if width % 2 else rng.integers(256, size=(30, width))
            np.testing.assert_array_equal(rows_of(write(lines_of(x))), x)


def test_last_lines_of_totals():
    header, rows = "plot,a,b,c,d", [f"p{i},{line}" for i, line in enumerate(lines_of(X))]
    total, mean = lines_of([X.sum(0).round(2), X.mean(0).round(4)])
    for footer in ([f"Total,{total}"], [f"Sum:,{total}", f"Mean,{mean}"]):
        np.testing.assert_array_equal(rows_of(write([header, *rows, *footer])), X)
    for last in (f",{total}", f"p,{mean}", "TOTAL,1,2,3,4"):
        path = write([header, *rows, last])
        assert "--footer 1" in refusal("info", path)
        np.testing.assert_array_equal(rows_of(path, footer=1), X)
        assert len(rows_of(path, footer=0)) == 401
    np.testing.assert_array_equal(rows_of(write([header, *rows, "Source: a survey"]), footer=1), X)


@pytest.mark.parametrize("form", ["{}-", "<{}", "{} kg", "late"])
def test_a_column_of_mostly_numbers_is_not_dropped(form):
    frame = pd.DataFrame(np.tile(X, (3, 1)), columns=["a", "balance", "c", "d"])
    flawed = np.arange(1200) < 350 if form == "late" else np.arange(1200) % 3 > 0
    frame["balance"] = [
        form.format(v) if f else str(v) for v, f in zip(frame.balance, flawed, strict=True)
    ]
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for data in ["t.csv"] if form == "late" else ["t.csv", "t.parquet", frame]:
        with pytest.raises(StreamelmError, match=r"balance.*drop="):
            open_data(data)
        assert rows_of(data, drop="balance").shape == (1200, 3)


@pytest.mark.parametrize("labels", [np.arange(401) % 3, np.resize(["cat", "dog"], 401)])
def test_one_label_too_many(labels):
    np.save("x.npy", X)
    assert "401 labels" in refusal("info", "x.npy", "--labels", write(map(str, labels), "y.txt"))
    data = open_data("x.npy", labels=write(["kind", *map(str, labels[1:])], "y.txt"))
    np.testing.assert_array_equal(values_of(data.labels)[:, 0], labels[1:])


@pytest.mark.parametrize("header", ["kind", "0"])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(12, 3), (400, 2), (400, 100), (400, 400)])
def test_a_header_does_not_make_up_for_a_label_too_few(header, n_rows, n_classes):
    np.save("x.npy", X[:n_rows])
    labels = [f"class{i % n_classes}" for i in range(n_rows)]
    half = n_rows // 2
    shards = [write([header, *labels[:half]], "a.txt"), write(labels[-1:] * (half - 1), "b.txt")]
    for given in (write([header, *labels[:-1]], "y.txt"), shards):
        with pytest.raises(StreamelmError, match=f"{n_rows - 1} labels.*'{header}'.*header"):
            open_data("x.npy", labels=given)
    data = open_data("x.npy", labels=write([header, *labels], "y.txt"))
    assert values_of(data.labels)[:, 0].tolist() == labels


def test_a_missing_first_label_is_no_header():
    data = open_data(X[:4], labels=write(["NA", "1.5", "2", "3"], "y.txt"))
    np.testing.assert_array_equal(values_of(data.labels)[:, 0], [np.nan, 1.5, 2, 3])


@pytest.mark.parametrize(
    "codes",
    [
        ["007", "07", "7", "8"],
        [2**53, 2**53 + 1, 1, 2],
        ["1234567890123456789012", "1234567890123456789013", "1", "2"],
    ],
)
def test_labels_that_differ_stay_apart(codes):
    pd.DataFrame(X, columns=list("abcd")).assign(code=codes * 100).to_csv("t.csv", index=False)
    for labels in ("code", "t.csv/code", write(map(str, codes * 100), "y.txt")):
        assert values_of(open_data("t.csv", labels=labels).labels)[:4, 0].tolist() == codes


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("is_last", [False, True])
def test_quote_marks_in_words_swallow_no_rows(separator, is_last):
    words = [f"w{i}" for i in range(400)]
    for i, word in {3: '"so', 9: 'then"', 100: '"', 340: '"again', 360: "#", 399: '"end'}.items():
        words[i] = word
    rows = [[*row, word] if is_last else [word, *row] for word, row in zip(words, X, strict=True)]
    np.testing.assert_array_equal(rows_of(write(lines_of(rows, separator), "v.txt")), X)
