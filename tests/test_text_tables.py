"""CSV and TSV as people save them."""

from pathlib import Path

import numpy as np
import pytest

from streamelm import StreamelmError, open_data

WANTED = [[1.5, -2000.25, 3], [4, 5.125, np.nan], [7, 8, 9e-3]]
CLEAN = "a,b,c\n1.5,-2000.25,3\n4,5.125,\n7,8,9e-3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "grouped digits": GERMAN.replace("2000", "2.000"),
    "quoted groups": CLEAN.replace("-2000.25", '"-2,000.25"'),
    "title": "Measurements, March 2024\n\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n4", "\n\n,,\n  \n4") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "aligned": "a  b c\n1.5  -2000.25 3\n  4 5.125   nan\n7 8 9e-3\n",
    "numbers in text": "at,a,b,c\n1 A St 3 5 7 x,1.5,-2000.25,3\n"
    "2 B St 4 5 7 x,4,5.125,\n3 C St 5 5 7 x,7,8,9e-3\n",
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "no last newline": CLEAN.strip(),
    "pandas index": ",a,b,c\n0,1.5,-2000.25,3\n1,4,5.125,\n2,7,8,9e-3\n",
    "R row names": '"a","b","c"\n"1",1.5,-2000.25,3\n"2",4,5.125,NA\n"3",7,8,9e-3\n',
    "text with line breaks": 'a,note,b,c\n1.5,"x\n1,2",-2000.25,3\n4,y,5.125,\n7,z,8,9e-3\n',
}


def read(text, encoding="utf-8", **options):
    Path("t.csv").write_bytes(text.encode(encoding))
    source = open_data("t.csv", **options)
    return source.source.read(0, source.n_rows), source.schema.columns


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_forms_of_one_table(text):
    values, columns = read(text)
    np.testing.assert_array_equal(values, WANTED)
    assert columns == ("a", "b", "c")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN[6:],
        "\ufeff" + GERMAN[6:],
        "A title\n" + CLEAN[6:],
        "0,1,2" + CLEAN[5:],
        "größe,b,c" + CLEAN[5:],
    ],
)
def test_other_headers_or_none(text):
    np.testing.assert_array_equal(read(text, "utf-8" if "\ufeff" in text else "cp1252")[0], WANTED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1.234;5\n6;7.890\n", "decimal="),
        ('a,b\n"1,234",5\n6,7\n', "decimal="),
        ("2019,2020,2021\n5,3,9\n2,8,4\n", "header=True"),
        ("id,400.1,401.9,403.6,405.4\na,3,1,4,1\nb,5,9,2,6\n", "header=True"),
        ("1.2x,3,7\n5,3,9\n2,8,4\n", "header=True"),
        ("x\n1,5\n2,25\n", "decimal commas"),
        (CLEAN + "1,2\n", "2 cells, not 3"),
        (CLEAN + "1,2,<5\n", "'<5' at row 3, column c"),
        ("a,b\n<5,<5\n6,7\n8,9\n", "'<5' at row 0, column a"),
        ("a,b\n1,5%\n2,6%\n", "'5%' at row 0, column b"),
        (GERMAN + "1;2;3\n" * 400_000 + "1.5;2;3\n", "'1.5' at row 400003"),
        ("a,b\nx,y\n", "no column of numbers"),
        ("a,b,c\n", "no column of numbers"),
        ("", "no rows"),
        ("1," * 100_001, "limits"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unclear_or_broken_is_refused(text, cause):
    with pytest.raises(StreamelmError, match=cause):
        read(text)


def test_options_settle_what_is_unclear():
    assert read("a;b\n1.234;5\n", decimal=",")[0].tolist() == [[1234, 5]]
    assert len(read("2019,2020,2021\n5,3,9\n", header=True)[0]) == 1
    assert len(read("2019,2020,2021\n5,3,9\n", header=False)[0]) == 2
    with pytest.raises(StreamelmError, match="UTF-8"):
        read(CLEAN, "utf-16")
