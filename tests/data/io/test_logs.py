"""Logs as loggers write them: the rows of a clean file, or a message that names the cause."""

import logging
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streamtree._errors import InputError
from streamtree.data import ReadOptions, read_table
from streamtree.data.sources import load_rows

START = datetime(2023, 5, 13, 21, tzinfo=UTC)
READINGS = [
    (START + timedelta(minutes=90 * step), node, 10 + step + at / 4, ["dry", "wet"][(step + at) % 2])
    for step in range(8)
    for at, node in enumerate(["north", "south"])
]
SKIPPING = ReadOptions(skip_bad_lines=True)


def log_text(header="time", spelling="%Y-%m-%d %H:%M:%S", hours_ahead=0):
    lines = [
        f"{when + timedelta(hours=hours_ahead):{spelling}};{node};{level};{state}\n"
        for when, node, level, state in READINGS
    ]
    return f"{header};node;level;state\n" + "".join(lines)


def assert_is_the_log(rows):
    times, nodes, levels, states = zip(*READINGS, strict=True)
    assert rows.time_s.tolist() == [when.timestamp() for when in times]
    assert [rows.node_names[code] for code in rows.node] == list(nodes)
    assert rows.schema.features == ("level",)
    assert_array_equal(rows.X[:, 0], levels)
    assert [rows.schema.classes[code] for code in rows.y] == list(states)


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    ("spelling", "hours_ahead"),
    [
        ("%d/%m/%Y %H.%M.%S", 0),
        ("%Y-%m-%d %H:%M:%S,000", 0),
        ("%d.%m.%Y %Hh%M", 0),
        ("%m/%d/%Y %I:%M\u202f%p", 0),
        ("%a %b %d %H:%M:%S UTC %Y", 0),
        ("%d/%b/%Y:%H:%M:%S +0530", 5.5),
        ("%Y%m%d_%H%M%S", 0),
        ("%Y%m%d %H:%M", 0),
        ("%Y-%m-%d %H:%M CEST", 2),
        ("%Y-%m-%d %H:%M PDT", -7),
        ("%Y-%m-%d %H:%M UTC+2", 2),
        ("%Y-%m-%d %H:%M -3:30", -3.5),
        ("%Y-%m-%d %H:%M+1000", 10),
        ("%Y-%m-%dT%H:%M:%S+02:00[Europe/Rome]", 2),
        ("%a %b %d %Y %H:%M:%S GMT+0200 (Central European Summer Time)", 2),
    ],
)
def test_spellings_of_times_and_zones(save, spelling, hours_ahead):
    assert_is_the_log(load_rows(save(log_text("time", spelling, hours_ahead)), node="node", time="time"))


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("date;time", "%Y-%m-%d;%H:%M"),
        ("time;date", "%H.%M.%S;%d/%m/%Y"),
        ("date;time", "%Y%m%d;%I:%M %p"),
        ("date;time", "%Y-%m-%d 00:00:00;%H:%M:%SZ"),
        ("Day;Month;Year;Hour;Minute", "%d;%m;%Y;%H;%M"),
        ("jahr;monat;tag;stunde;minuten", "%Y;%m;%d;%H;%M"),
        ("date;hr;min", "%Y-%m-%d;%H;%M"),
        ("year;month;day;clock", "%Y;%m;%d;%H:%M"),
    ],
)
def test_time_columns_are_joined(save, header, spelling):
    assert_is_the_log(load_rows(save(log_text(header, spelling)), node="node", time=header.split(";")))


@pytest.mark.parametrize("spelling", ["%d.%m.%y;%H.%M.%S", "%d.%m.%y;%H:%M"])
def test_a_dotted_date_is_not_taken_for_the_clock(save, spelling):
    path = save(log_text("date;time", spelling))
    assert_is_the_log(
        load_rows(path, node="node", time=["date", "time"], options=ReadOptions(date_order="dmy"))
    )


@pytest.mark.parametrize(
    ("header", "spelling", "message"),
    [
        ("a;b", "%Y-%m-%d;%Y-%m-%d", "do not make one time"),
        ("a;b", "%Y-%m-%d %H:%M;%H:%M", "do not make one time"),
        ("date;time", "%Y-%m-%d;%H%M", "cannot tell what the numbers in 'time' count"),
        ("a;b;c", "%d;%m;%y", "cannot tell"),
        ("year;day", "%Y;%j", "a part is lacking"),
        ("year;month;day", "%Y;%d;%m", "line 2: there is no such time as year 2023, month 13"),
        ("time", "%Y-%m-%d %H:%M IST", "is not a date"),
    ],
)
def test_unclear_times_are_refused(save, header, spelling, message):
    with pytest.raises(InputError, match=message):
        load_rows(save(log_text(header, spelling)), node="node", time=header.split(";"))


def test_a_bare_time_of_day_is_refused_once_the_date_changes(save):
    path = save(log_text("day;at", "%d/%m/%Y;%H.%M.%S"))
    with pytest.raises(InputError, match="pass --time day --time at"):
        load_rows(path, node="node", time="at")
    assert len(load_rows(save("day,at,y\n2024-01-05,10:00,a\n2024-01-05,11:00,b\n"), time="at")) == 2


@pytest.mark.parametrize("name", ["{}.csv", "{}/log.csv"])
def test_a_file_for_each_node(save, caplog, name):
    caplog.set_level(logging.INFO)
    header, *lines = log_text().splitlines(keepends=True)
    paths = []
    for node in ("north", "south"):
        own = [line.replace(f";{node}", "") for line in lines if node in line]
        paths.append(save(header.replace(";node", "") + "".join(own), name.format(node)))
    assert_is_the_log(load_rows(paths, time="time", label="-1", node_from_file=True))
    assert "--node-from-file" not in caplog.text
    assert load_rows(paths, time="time").node is None
    assert "--node-from-file" in caplog.text


def long_table():
    wide = pd.DataFrame(READINGS, columns=["time", "node", "level", "state"])
    long = wide.melt(["time", "node"], var_name="what", value_name="reading")
    return long.assign(unit=long["what"].map({"level": "cm", "state": "none"}))


PIVOT = {"node": "node", "time": "time", "pivot": ("what", "reading"), "label": "state"}


def test_a_long_table(save):
    long = long_table()
    assert_is_the_log(load_rows(long, drop="unit", **PIVOT))
    assert_is_the_log(load_rows(save(long.to_csv(index=False)), drop="unit", **PIVOT))
    assert np.isnan(load_rows(long[1:], drop="unit", **PIVOT).X).sum() == 1
    with pytest.raises(InputError, match="column 'unit' differs"):
        load_rows(long, **PIVOT)


def test_a_long_table_with_totals_and_two_spellings(save, caplog):
    text = long_table().drop(columns="unit").to_csv(index=False)
    assert_is_the_log(load_rows(save(text + "Total,,,99\n"), **PIVOT))
    assert "1 row left out for lack of a name in column 'what'" in caplog.text
    assert_is_the_log(load_rows(save("LEVEL".join(text.rsplit("level", 1))), **PIVOT))


def test_two_readings_for_one_cell(save):
    long = long_table().drop(columns="unit")
    path = save(pd.concat([long, long[:1], long[1:2].assign(reading=3)]).to_csv(index=False))
    with pytest.raises(InputError, match="line 35 is a second, different reading of 'level'"):
        load_rows(path, **PIVOT)
    assert_is_the_log(load_rows(path, options=SKIPPING, **PIVOT))


TOA5 = '"TOA5","Weir","CR1000","7","OS3","CPU:w.CR1","9","Level"\n"TIMESTAMP","node","level","state"\n'
TOA5 += '"TS","","cm",""\n"","Smp","Avg","Smp"\n'


def test_campbells_toa5(save):
    lines = [f'"{when:%F %T}","{node}",{level},"{state}"\n' for when, node, level, state in READINGS]
    roles = {"node": "node", "time": "timestamp"}
    assert_is_the_log(load_rows(save(TOA5 + "".join(lines), "weir.dat"), **roles))
    restarted = TOA5 + "".join([*lines[:5], '"2023-05-1\n', TOA5, *lines[5:]])
    assert_is_the_log(load_rows(save(restarted, "weir.dat"), options=SKIPPING, **roles))
    assert read_table(save(TOA5 + lines[0] + lines[1].replace("10.25", '"NAN"')))["level"].null_count == 1


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [("MM/dd/yy HH:mm", "02/03/21 16:05"), ("d-M-yyyy 'at' h.mm a Z", "3-2-2021 at 5.05 PM +0100")],
)
def test_arff_dates_follow_their_pattern(save, pattern, cell):
    head = f'@relation r\n@attribute at date "{pattern}"\n@data\n'
    table = read_table(save(f'{head}"{cell}"\n?\n', "a.arff"))
    assert table["at"].to_pylist() == [datetime(2021, 2, 3, 16, 5), None]
    with pytest.raises(InputError, match="line 4, column 'at': 'soon' is not a date like"):
        read_table(save(f"{head}soon\n", "a.arff"))


@pytest.mark.parametrize(
    "debris",
    [
        b"\0" * 40 + b"\n",
        b"\0\0\0" + b"2023-05-14 01:00:00;north;1;dry\n",
        b"\xff\xff\xff\n",
        b"2023-05-14 01:00:00;nor\n",
        b"2023-05-14 01:00:00;nor2023-05-14 01:00:00;north;1;dry\n",
        b"2023-05-12023-05-14 01:00:00;north;1;dry\n",
        b"2023-05-14 01:00:00;north;1;dr\n",
        b"logger restarted\n",
    ],
)
@pytest.mark.parametrize("at_the_end", [False, True])
def test_debris_is_counted_and_skipped(save, caplog, debris, at_the_end):
    lines = log_text().encode().splitlines(keepends=True)
    at = len(lines) if at_the_end else 6
    lines.insert(at, debris.rstrip(b"\n") if at_the_end else debris)
    assert_is_the_log(load_rows(save(b"".join(lines)), node="node", time="time", options=SKIPPING))
    assert "skipped 1 bad line" in caplog.text and f"(line {at + 1})" in caplog.text


def test_debris_is_no_node_or_class(save):
    clean = "node,x,y\n" + "north,1,dry\nsouth,2,wet\n" * 3
    assert load_rows(save(clean + "nosouth,1,dry\n"), node="node", options=SKIPPING).node.max() == 1
    with pytest.raises(InputError, match=r"line 8, column 'node'.*--skip-bad-lines"):
        load_rows(save(clean + "\0\0south,1,dry\n"), node="node")
    with pytest.raises(InputError, match="line 8 ends the file with 'we', which looks cut short"):
        load_rows(save(clean + "south,1,we"), node="node")


def test_skipping_hides_no_wrong_encoding(save):
    path = save(("at,x\n" + "Genève,1\n" * 30 + "Bern,2\n").encode("cp1252"))
    with pytest.raises(InputError, match=r"most lines .* --encoding"):
        read_table(path, SKIPPING)


def test_a_cut_json_line_is_skipped(save):
    assert read_table(save('{"x": 1}\n{"x": \n{"x": 3}\n', "a.jsonl"), SKIPPING)["x"].to_pylist() == [1, 3]


@pytest.mark.parametrize("cells", [["1.5", "2", "#REF!"], [1.5, 2, "#REF!"]])
def test_a_column_of_objects_is_read_as_its_csv(cells):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object), "y": 0})
    with pytest.raises(InputError, match="row 2, column 'x': '#REF!'"):
        load_rows(frame)
    assert_array_equal(load_rows(frame, options=ReadOptions(missing=("#REF!",))).X[:, 0], [1.5, 2, np.nan])


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("", {}, "empty name"),
        ({"a": 1}, {}, "the source must be"),
        ("sea", {"rows": 10**10}, "too many to hold in memory"),
        ("sea", {"node_from_file": True}, "needs files"),
        ("sea", {"pivot": "ab"}, "pivot takes"),
    ],
)
def test_absurd_sources_are_refused_at_once(source, arguments, message):
    with pytest.raises(InputError, match=message):
        load_rows(source, **arguments)
