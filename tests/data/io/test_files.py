"""Delimited text as people save it: the same rows as a clean file, or a message that names the cause."""

import csv
import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamtree._errors import InputError
from streamtree.data import ReadOptions, read_table
from streamtree.data.io.formats import delimited
from streamtree.data.sources import iter_rows, load_rows

CLEAN = """\
date,station,temp,pressure,wind,rain
2024-01-30,Zürich,-1.5,1013.25,N,no
2024-01-31,Bern,12.5,998.5,SW,yes
2024-02-01,Zürich,,1002.75,N,yes
2024-02-02,Bern,7.25,1020.5,,no
2024-02-03,Zürich,3,1001.5,E,no
"""
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
ROLES = {"label": "rain", "node": "station", "time": "date"}


@pytest.fixture
def save(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_CHARS", 32)
    monkeypatch.setattr(delimited, "_CHUNK_CHARS_PER_COLUMN", 1)


def dates(spelling):
    return re.sub(r"(2024)-(\d\d)-(\d\d)", spelling, CLEAN)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": re.sub(r";1(\d{3},)", r";1.\1", SEMICOLONS.replace(".", ",")),
    "thousands commas": re.sub(r",1(\d{3}\.\d+)", r',"1,\1"', CLEAN),
    "quoted, with spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "quoted and padded": re.sub(r"[^;\n]+", r'"\g<0> "', SEMICOLONS),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,,,\n"),
    "separator rows": CLEAN + ",,,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Rain, by station\n\n" + CLEAN,
    "padded title": "Weather,,,,,\nExported,2024-03-01,,,,\n" + CLEAN,
    "group names": "where,where,air,air,air,target\n" + CLEAN,
    "units": HEADER + "\n,,°C,hPa,,\n" + BODY,
    "totals": CLEAN + "Total,,21.25,5036.5,,\n",
    "remarks": "# logger 7\n" + CLEAN + "# end\n",
    "fence": f"```csv\n{CLEAN}```\n",
    "names": HEADER.upper().replace(",", " ,") + "\n" + BODY,
    "padded with NULs": CLEAN.replace("Bern", "Bern\0\0", 1),
    "typographic minus": CLEAN.replace("-1.5", "−1.5"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    **{
        f"missing as {word}": CLEAN.replace("ich,,", f"ich,{word},") for word in ("na", "NA", "?", "NAN", "-")
    },
    "day first": dates(r"\3/\2/\1"),
    "month first": dates(r"\2/\3/\1"),
    "dots": dates(r"\3.\2.\1"),
    "compact": dates(r"\1\2\3"),
    "month names": dates(r"\3 \2 \1").replace(" 01 ", " Jan ").replace(" 02 ", " February "),
    "zone": dates(r"\1-\2-\3T01:30:00.0+01:30"),
    "midnight": dates(r"\1/\2/\3 12:00 AM"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_rows(save, variant):
    rows = load_rows(save(SAME[variant]), **ROLES)
    expected = [
        [-1.5, 1013.25, 0],
        [12.5, 998.5, 1],
        [np.nan, 1002.75, 0],
        [7.25, 1020.5, np.nan],
        [3, 1001.5, 2],
    ]
    assert_array_equal(rows.X, expected)
    assert rows.schema.categories == (None, None, ("N", "SW", "E"))
    assert (rows.schema.classes, rows.y.tolist()) == (("no", "yes"), [0, 1, 1, 0, 0])
    assert (rows.node_names, rows.node.tolist()) == (("Zürich", "Bern"), [0, 1, 0, 1, 0])
    assert_array_equal(rows.time_s, 1_706_572_800 + 86_400 * np.arange(5))


@pytest.mark.parametrize("variant", SAME)
def test_the_header_is_found_without_being_named(save, variant):
    table = read_table(save(SAME[variant]))
    assert [name.lower() for name in table.column_names] == HEADER.split(",") and len(table) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("12.5", "#DIV/0!"), "line 3, column 'temp': '#DIV/0!'"),
        (CLEAN.replace("-1.5", '"12,5 kg"'), "line 2, column 'temp': '12,5 kg'"),
        (CLEAN.replace("12.5", '"12,5"'), "line 3, column 'temp': '12,5'"),
        (re.sub(r"(\d{3}\.\d+)", r"\1 hPa", CLEAN), "line 2, column 'pressure'"),
        ("\n\n" + CLEAN.replace("7.25", "inf"), "line 7, column 'temp': 'inf'"),
        (CLEAN.replace("12.5", "1e999"), "line 3, column 'temp'"),
        (CLEAN.replace("12.5", "12,5"), "line 3 has 7 cells"),
        (CLEAN.replace(",E,no", ""), "line 6 has 4 cells"),
        (CLEAN.replace("Bern", '"Bern', 1), "line 3: a quote"),
        (CLEAN.replace("02-02", "02-30"), "line 5, column 'date': '2024-02-30' is not a date"),
        (dates(r"\2/0\2/\1").replace("/00", "/0"), "day or the month first; pass --date-order"),
        (dates(r"\3/\2/24"), "two digits; pass --date-order"),
        ('date,station,load,rain\n1,a,"1,234",no\n2,a,"2,500",no\n', "line 2, .*--decimal"),
        (dates(r"453\3"), "spreadsheet counts days; pass --time-unit"),
        (CLEAN.encode("latin-1"), "a.csv is not utf-8 text.*--encoding"),
        (CLEAN.replace("Zürich", "北京").encode("gbk"), "a.csv is not utf-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (BODY, "no column 'rain'.*numbered 1 to 6"),
        (HEADER, "has no rows"),
        ("", "is empty"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        load_rows(save(content), **ROLES)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x\n北京\n".encode("gbk"), {"encoding": "gbk"}, ["北京"]),
        ("x\né\n".encode("utf-16"), {"encoding": "utf-16"}, ["é"]),
        ('x\n"1,234"\n', {"decimal": ","}, [1.234]),
        ('x\n"1,234"\n', {"decimal": "."}, [1234]),
        ("x;y\n1.234;0,5\n", {}, [1234]),
        ("x\n1\n-999.0\n#REF!\n", {"missing": ("-999", "#REF!")}, [1, None, None]),
        ("x\n007\nNA\n", {"nominal": ("X",)}, ["007", "NA"]),
        ("x\nNone\nmild\n", {}, ["None", "mild"]),
        ("x\n" + "2\n3\n5more\n" * 3, {}, ["2", "3", "5more"] * 3),
        ("a,b\nx:y\n1:2\n", {"separator": ":", "skip_lines": 1}, [1]),
        ("  1.0e+00   2\n  3.0e+00\t4\n", {}, [1, 3]),
        ("1,2\n3,4\n", {"header": True}, [3]),
        ('x\n1\n""\n\n3\n', {}, [1, None, 3]),
        ("1,,,,a\n3,4,5,6,b\n5,6,7,8,a\n", {}, [1, 3, 5]),
        ("a,b\nc,d\n", {"header": False}, ["a", "c"]),
        ("good,pos\nbad,neg\nfine,pos\n", {}, ["good", "bad", "fine"]),
        ("0,1,2,class\n5,3,1,a\n4,4,2,b\n", {}, [5, 4]),
        ('text\tlabel\n"Big hit\tpos\nso "so"\tneg\n', {}, ['"Big hit', 'so "so"']),
    ],
)
def test_the_first_column(save, content, options, expected):
    assert read_table(save(content), ReadOptions(**options)).column(0).to_pylist() == expected


@pytest.mark.parametrize("labels", [["1 star", "2 stars"], ["08:00", "12:00"], ["1", "2", "X"] * 3, [1, 2.5]])
def test_labels_that_look_like_something_else(save, labels):
    rows = load_rows(save("# y,x\n" + "".join(f"{label},0\n" for label in labels)), label="y")
    assert [rows.schema.classes[code] for code in rows.y] == labels


def test_columns_by_number(save):
    assert read_table(save("5,6\n7,8\n"), columns=["2", "1"]).to_pydict() == {"2": [6, 8], "1": [5, 7]}


@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;\t "\n.1a#\0', max_size=3)))
)
def test_damage_never_ends_in_a_traceback(tmp_path_factory, edits):
    text = CLEAN
    for at, length, insert in edits:
        text = text[:at] + insert + text[at + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    try:
        rows = load_rows(path)
    except InputError as error:
        assert "damaged.csv" in str(error)
    else:
        assert 0 < len(rows) <= text.count("\n") + 1


def test_date_order_and_time_unit(save):
    path = save("t,x,y\n01/02/24,1,a\n02/01/24,2,b\n")
    for order, first in [("dmy", 2), ("mdy", 1)]:
        assert load_rows(path, time="t", options=ReadOptions(date_order=order)).X[0, 0] == first
    path = save("t,x,y\n45292.5,1,a\n45292,2,b\n")
    assert np.diff(load_rows(path, time="t", options=ReadOptions(time_unit="d")).time_s) == 43_200


@pytest.mark.usefixtures("small_chunks")
class TestFarDownTheFile:
    def test_a_bad_cell_is_refused_by_line(self, save):
        with pytest.raises(InputError, match="line 303, column 'x': 'oops'"):
            read_table(save("x,y\n\n" + "1,a\n" * 300 + "oops,b\n"))

    def test_a_column_gets_its_first_value(self, save):
        path = save("x,late,y\n" + "1,,a\n" * 300 + "2,N,b\n")
        batches = list(iter_rows(path))
        assert [batch.schema.categories[1] for batch in (batches[0], batches[-1])] == [None, ("N",)]
        assert_array_equal(np.vstack([batch.X for batch in batches]), load_rows(path).X)
        assert read_table(path)["late"].to_pylist() == [None] * 300 + ["N"]

    def test_the_date_order_shows(self, save):
        rows = load_rows(save("t,x,y\n" + "01/02/2024,1,a\n" * 300 + "13/01/2024,2,b\n"), time="t", rows=1)
        assert rows.X.tolist() == [[2]]


@given(
    st.lists(st.text('ab ,;"\n\t', max_size=8), min_size=1, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_comes_back_wherever_chunks_end(texts, separator, quoting):
    texts = ["a"] * 199 + [text.lstrip(" ") for text in texts]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([("n", "text"), *enumerate(texts)])
    file.seek(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_CHUNK_CHARS", 1)
        patch.setattr(delimited, "_CHUNK_CHARS_PER_COLUMN", 1)
        blocks = list(delimited.read_delimited(file, "a.csv", ReadOptions(separator=separator), []))
    assert [text for block in blocks for text in block.columns["text"].to_pylist()] == texts


def test_several_files_are_one_source(save, tmp_path):
    save("temp,rain\n1.5,no\n", "1.csv")
    save(gzip.compress(b"Rain;TEMP\nyes;2,5\n"), "2.CSV.GZ")
    for source in (tmp_path, tmp_path / "[12]*", sorted(tmp_path.iterdir())):
        assert read_table(source).to_pydict() == {"temp": [1.5, 2.5], "rain": ["no", "yes"]}
    save("heat,rain\n1,no\n", "3.csv")
    with pytest.raises(InputError, match=r"3.csv .* lacks \['temp'\] and adds \['heat'\]"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.csv.bz2", "a.xz", "a.zip", "a.parquet", "a.arrow", "a.xlsx", "a.svm"]
)
def test_a_file_that_is_not_what_its_name_says(save, name):
    with pytest.raises(InputError, match=name):
        read_table(save(CLEAN, name))


@pytest.mark.parametrize(
    "options",
    [{"encoding": "utf-9"}, {"separator": "::"}, {"decimal": ";"}, {"missing": "x"}, {"skip_lines": -1}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        ReadOptions(**options)


def test_a_lone_unit_is_left_out_and_a_lone_fault_is_not(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("item,price,shelf\n,$,\npen,2.5,a\nink,3,b\n")
    assert read_table(path)["price"].to_pylist() == [2.5, 3]
    path.write_text(path.read_text().replace("$", "#REF!"))
    with pytest.raises(InputError, match="line 2, column 'price'"):
        read_table(path)
