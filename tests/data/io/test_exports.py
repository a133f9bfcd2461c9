"""Tables as particular programs export them."""

import numpy as np
import pandas as pd
import pytest

from streamtree._errors import InputError
from streamtree.data import ReadOptions, read_table
from streamtree.data.sources import load_rows


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
        return path

    return write


@pytest.mark.parametrize(
    "cells", [["+0031,5", "-0004,5", "+9999,9"], [f"{9980 + 7 * step},1" for step in range(12)]]
)
def test_a_value_with_its_quality_flag_is_no_decimal(save, cells):
    path = save("site,air\n" + "".join(f'a,"{cell}"\n' for cell in cells))
    with pytest.raises(InputError, match=r"line 2, column 'air'.* quality flag.*--decimal ,"):
        read_table(path)
    assert read_table(path, ReadOptions(nominal=("air",)))["air"].to_pylist() == cells
    assert read_table(path, ReadOptions(decimal=","))["air"][0].as_py() == float(cells[0].replace(",", "."))


@pytest.mark.parametrize("step", [0.1, 0.2, 0.5])
def test_padded_decimals_are_numbers(save, step):
    numbers = (3 + step * np.arange(30)).round(1).tolist()
    path = save("site;air\n" + "".join(f"a;{number:06.1f}\n".replace(".", ",") for number in numbers))
    assert read_table(path)["air"].to_pylist() == numbers


def influx_table(number, field, kind, tag="room"):
    head = f"#group,false,false,false,false,true,true\n#datatype,string,long,dateTime,{kind},string,string\n"
    head += f"#default,_result,,,,,\n,result,table,_time,_value,_field,{tag}\n"
    rows = [f",,{number},2022-02-0{day}T00:00:00Z,{10 * number + day},{field},hall\n" for day in (1, 2, 3)]
    return head + "".join(rows) + "\n"


@pytest.mark.parametrize("skip_lines", [0, 3])
def test_influxdbs_tables_are_one_long_table(save, skip_lines):
    roles = {"pivot": ("_field", "_value"), "time": "_time", "node": "room", "label": "lux"}
    text = influx_table(0, "heat", "double") + influx_table(1, "lux", "long")
    rows = load_rows(save(text), regression=True, options=ReadOptions(skip_lines=skip_lines), **roles)
    assert (rows.schema.features, rows.X.tolist()) == (("heat",), [[1], [2], [3]])
    assert rows.y.tolist() == [11, 12, 13]
    with pytest.raises(InputError, match="line 20 starts another table"):
        load_rows(save(text + influx_table(2, "wind", "long", tag="mast")), **roles)


@pytest.mark.parametrize(
    "text",
    [
        '"depth" "salt"\n"1" 4.5 30\n"2" 6 31\n"3" 7.5 32\n',
        '"depth","salt"\n"1",4.5,30\n"2",6,31\n"3",7.5,32\n',
        "depth\tsalt\n1\t4.5\t30\n2\t6\t31\n3\t7.5\t32\n",
        ",depth,salt\n0,4.5,30\n1,6,31\n2,7.5,32\n",
        "depth,salt\n4.5,30\ndepth,salt\n6,31\n\ufeffdepth,salt\n7.5,32\n",
        "depth  salt\n-----  ----\n  4.5    30\n    6    31\n  7.5    32\n===========\n",
        "depth | salt\n------+-----\n4.5 | 30\n6 | 31\n7.5 | 32\n",
    ],
)
def test_row_numbers_rules_and_repeated_headers_are_no_data(save, text):
    assert read_table(save(text)).to_pydict() == {"depth": [4.5, 6, 7.5], "salt": [30, 31, 32]}


@pytest.mark.parametrize("text", ["id,heat\n1,20,5\n2,21,5\n3,22,0\n", "id;heat\n1;20;a\n2;21;b\n3;22;a\n"])
def test_rows_that_are_all_too_long_are_not_taken_for_named_ones(save, text):
    with pytest.raises(InputError, match="line 2 has 3 cells"):
        read_table(save(text))


@pytest.mark.parametrize(
    "text",
    [
        "1 2.5 30 7\n2  31 8\n3 2.7  \n4 2.8 33 9\n5 2.9 34 9\n6 3.0 35 9\n",
        "1 2.5 30 7\n2  31 8\n3 2.7\n4 2.8 33 9\n5 2.9 34 9\n6 3.0 35 9\n",
        "1   2.5   30   7\n2         31   8\n3   2.7\n4   2.8   33   9\n5   2.9   34   9\n6   3.0   35   9\n",
        "1 2.5 30 7\n2 --- 31 8\n3 2.7 --- ------\n4 2.8 33 9\n5 2.9 34 9\n6 3.0 35 9\n",
    ],
)
def test_gaps_between_spaces_are_missing(save, text):
    rows = [list(row.values()) for row in read_table(save(text)).to_pylist()]
    assert rows[:4] == [[1, 2.5, 30, 7], [2, None, 31, 8], [3, 2.7, None, None], [4, 2.8, 33, 9]]


def test_a_gap_whose_place_does_not_show_is_refused(save):
    with pytest.raises(InputError, match="line 3 has 2 cells"):
        read_table(save("1    2    3\n4    5    6\n7 8\n1    2    3\n4    5    6\n"))


@pytest.mark.parametrize("label", ["flow", "Abfluss", None])
def test_the_advice_for_several_header_rows_works(save, label):
    heading = "gauge;level;flow\n0042;cm;m3/s\nname;water;discharge\nPegel;Stand;Abfluss\n"
    path = save(heading + "".join(f"A;{80 + day};{day},5\n" for day in range(9)))
    if label != "Abfluss":
        with pytest.raises(InputError, match="--skip-lines 3 "):
            load_rows(path, label=label, regression=True)
    rows = load_rows(path, label=label, regression=True, options=ReadOptions(skip_lines=3))
    assert rows.y.tolist() == [day + 0.5 for day in range(9)]


def test_nan_as_firmware_prints_it_in_json(save):
    table = read_table(save('{"t": 1, "s": "a nan"}\n{"t": nan, "s": "a nan"}\n{"t": -nan}\n', "a.jsonl"))
    assert table.to_pydict() == {"t": [1, None, None], "s": ["a nan", "a nan", None]}


def test_a_frames_index_is_read_where_it_is_named():
    when = pd.date_range("2021-03-01", periods=4, tz="Asia/Tokyo")[::-1]
    frame = pd.DataFrame({"at": when, "site": list("abab"), "x": [4, 3, 2, 1], "y": list("uvuv")})
    indexed = frame.set_index(["at", "site"])
    for source in (indexed, (indexed[["x"]], indexed["y"])):
        rows = load_rows(source, time="at", node="site")
        assert (rows.X.tolist(), rows.node_names) == ([[1], [2], [3], [4]], ("b", "a"))
        assert rows.time_s[0] == when[-1].timestamp()
    assert load_rows(indexed).schema.features == ("x",)


@pytest.mark.parametrize("layout", ["{node}/2024-{month}.csv", "2024-{month}/{node}.csv"])
def test_dated_folders_or_files_are_not_the_nodes(save, layout):
    names = [layout.format(node=node, month=month) for node in ("roof", "yard") for month in ("01", "02")]
    paths = [save("x,y\n1,a\n", name) for name in names]
    assert load_rows(paths, node_from_file=True).node_names == ("roof", "yard")
    paths = [save("x,y\n1,a\n", name) for name in ("a/1.csv", "a/2.csv", "b/1.csv")]
    with pytest.raises(InputError, match="whether the nodes are the folders"):
        load_rows(paths, node_from_file=True)


def test_readings_that_never_share_a_time_are_refused():
    long = {"t": np.arange(60), "what": ["heat", "lux"] * 30, "value": np.ones(60)}
    with pytest.raises(InputError, match="round the times"):
        load_rows(long, time="t", pivot=("what", "value"))
