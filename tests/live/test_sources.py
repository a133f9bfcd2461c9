"""Pipes and log files, as they are cut, rotated and replaced."""

import asyncio
import gzip
import hashlib
import os
import random
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.live.node.journal import Entry, Journal, read_journal
from streamtree.live.rows.sources import file
from streamtree.live.rows.sources.file import GrowingFile
from streamtree.live.rows.sources.lines import MOST_LINE_BYTES, LineCutter
from streamtree.live.rows.sources.pipe import Pipe


def rows(start, stop):
    return b"".join(b"%d,some readings\n" % number for number in range(start, stop))


class Follower:
    """Follows a log, and keeps all that it has read over its restarts."""

    def __init__(self, path):
        self.path = path
        self.counts = Counter()
        self.source = GrowingFile(path, self.counts)
        self.positions = [self.source.position()]
        self.text = b""

    def append(self, text):
        with self.path.open("ab") as log:
            log.write(text)

    def restart(self):
        self.source.close()
        self.source = GrowingFile(self.path, self.counts)
        self.source.seek(self.positions)

    def read_all(self):
        async def read():
            while True:
                reading = asyncio.create_task(self.source.read())
                for _ in range(100):
                    await asyncio.sleep(0)
                if reading.cancel():
                    return
                self.text += b"".join(reading.result())
                self.positions.append(self.source.progress())

        asyncio.run(read())
        return self.text


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_POLL_S", 60)
    follower = Follower(tmp_path / "rows.csv")
    yield follower
    follower.source.close()


@pytest.fixture(params=["running", "down"])
def meanwhile(request, log):
    """Call it after a change to the files, which the node then has or has not been running through."""
    return log.restart if request.param == "down" else lambda: None


def rename(path, name):
    path.rename(path.with_name(name))


def copy_and_truncate(path, name):
    shutil.copy(path, path.with_name(name))
    path.write_bytes(b"")


def compress(path, name):
    packed = path.with_name(f"{name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    shutil.copystat(path, packed)
    path.unlink()


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
@pytest.mark.parametrize(
    "names", [["rows.csv.3", "rows.csv.2", "rows.csv.1"], [f"rows.csv-2024010{day}" for day in "789"]]
)
def test_rotated_logs_are_finished_first_and_older_ones_left(log, meanwhile, rotate, names):
    log.append(rows(-50, 0))
    rotate(log.path, names[0])
    os.utime(next(log.path.parent.iterdir()), (0, 0))
    log.path.with_name("rows-2.csv").write_bytes(b"another sensor\n")
    log.append(rows(0, 100))
    log.read_all()
    for name, start in zip(names[1:], (100, 200), strict=True):
        log.append(rows(start, start + 100))
        rotate(log.path, name)
        later_s = log.path.with_name("rows-2.csv").stat().st_mtime + start
        os.utime(next(log.path.parent.glob(f"{name}*")), (later_s, later_s))
    log.append(rows(300, 400))
    meanwhile()
    assert log.read_all() == rows(0, 400) and not log.counts


def test_a_log_is_found_under_any_name_and_its_last_line_needs_no_end(log, meanwhile):
    log.append(rows(0, 3))
    log.read_all()
    log.append(b"last")
    rename(log.path, "old")
    log.append(rows(3, 5))
    meanwhile()
    assert log.read_all() == rows(0, 3) + b"last" + rows(3, 5)


def test_a_stop_just_as_a_rotated_log_is_opened_does_not_skip_it(log):
    log.append(rows(0, 5))
    log.read_all()
    for number, name in enumerate(["rows.csv.2", "rows.csv.1"], 1):
        os.utime(log.path, (4e9 + number, 4e9 + number))
        rename(log.path, name)
        log.append(rows(5 * number, 5 * number + 5))
    assert log.source._read_more()
    log.positions = [log.source.position()]
    log.restart()
    assert log.read_all() == rows(0, 15)


def test_a_log_that_is_gone_is_a_gap(log, caplog):
    log.append(rows(0, 100))
    log.read_all()
    log.path.write_bytes(rows(200, 300))
    log.restart()
    assert log.read_all() == rows(0, 100) + rows(200, 300)
    assert log.counts == {"input_gaps": 1} and "are lost" in caplog.text


@pytest.mark.parametrize("n_read", [2, 500])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_longer_copy_gives_only_its_new_rows_even_while_it_is_written(log, meanwhile, n_read, in_place):
    log.append(rows(0, n_read))
    log.read_all()
    for stop in (0, 1, n_read - 1, n_read + 10):
        if not in_place:
            log.path.unlink()
        log.path.write_bytes(rows(0, stop))
        meanwhile()
        log.read_all()
    assert log.text == rows(0, n_read + 10) and not log.counts


def test_an_unfinished_copy_of_a_log_whose_rows_repeat_gives_nothing(log, meanwhile):
    log.append(b"same\n" * 1_000)
    for n_rows in (500, 1_001):
        log.read_all()
        log.path.write_bytes(b"same\n" * n_rows)
        meanwhile()
    assert log.read_all() == b"same\n" * 1_001


def test_a_copy_that_has_dropped_its_oldest_rows_gives_only_its_new_ones(log, meanwhile):
    log.append(rows(0, 500))
    log.read_all()
    log.path.write_bytes(rows(100, 600))
    meanwhile()
    assert log.read_all() == rows(0, 600)


def test_a_new_log_with_the_same_long_header_is_read_from_its_start(log, meanwhile):
    header = b"name," * 2_000 + b"\n"
    log.append(header + rows(0, 500))
    log.read_all()
    log.path.write_bytes(header + rows(500, 501))
    meanwhile()
    assert log.read_all() == header + rows(0, 500) + header + rows(500, 501)


def logger(path, rng, n_changes):
    """Writes numbered rows, and rotates and replaces their log. It pauses between any two system calls."""
    n_rows = 0
    for day in range(n_changes):
        before = path.read_bytes() if path.exists() else b""
        text = rows(n_rows, n_rows := n_rows + rng.choice([1, 3, 200]))
        rotated = path.with_name(f"{path.name}-{20240101 + day}")
        change = rng.choice(["append", "rename", "copytruncate", "rsync", "rewrite"]) if before else "append"
        if change == "rsync":
            path.with_name(".part").write_bytes(before + text)
            yield
            path.with_name(".part").replace(path)
            yield
            continue
        if change == "rename":
            path.rename(rotated)
        elif change == "copytruncate":
            rotated.write_bytes(before)
        elif change == "rewrite":
            text = before + text
        yield
        with path.open("ab" if change == "append" else "wb", buffering=0) as written:
            cut = rng.randrange(len(text))
            for part in (text[:cut], text[cut:]):
                yield
                written.write(part)
        yield
    path.with_name("expected").write_text(str(n_rows))


@pytest.mark.parametrize("seed", range(12))
def test_every_row_is_read_once_whenever_the_logger_acts(log, monkeypatch, seed):
    rng = random.Random(seed)
    log.append(rows(-1, 0))
    log.read_all()
    steps = logger(log.path, rng, n_changes=30)
    pread = os.pread

    def interrupted(*arguments):
        for _ in range(rng.choice([0, 0, 0, 0, 0, 0, 1, 2, 8])):
            next(steps, None)
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", interrupted)
    while next(steps, "done") != "done":
        if rng.random() < 0.3:
            log.restart()
        log.read_all()
    expected = rows(-1, int(log.path.with_name("expected").read_text()))
    assert log.read_all().splitlines() == expected.splitlines() and not log.counts


def test_a_position_of_version_1_holds_only_for_the_same_content(log):
    log.append(rows(0, 20))
    log.positions = [{"offset": len(rows(0, 9)), "tail_sha256": hashlib.sha256(rows(0, 9)).digest()}]
    log.restart()
    assert log.read_all() == rows(9, 20)
    log.path.write_bytes(rows(20, 40))
    del log.positions[1:]
    log.restart()
    assert log.read_all() == rows(9, 40)


def test_only_redirected_input_needs_no_end_to_its_last_line(log):
    log.append(b"one\ntwo")
    assert log.read_all() == b"one\n"
    log.source.close()
    with log.path.open() as redirected:
        log.source = GrowingFile(None, log.counts, redirected.fileno())
        assert log.read_all() == b"one\none\ntwo"


def test_an_endless_line_takes_bounded_memory(log):
    log.append(bytes(5 * MOST_LINE_BYTES) + b"\nnext\n")
    assert len(log.read_all()) == MOST_LINE_BYTES + 1 + 5
    log.restart()
    assert len(log.read_all()) == MOST_LINE_BYTES + 1 + 5


@given(st.lists(st.text('{}[]" \n\\a', max_size=12).map(str.encode)))
def test_cutting_loses_no_byte_however_the_bytes_come(chunks):
    piecemeal, whole = LineCutter(), LineCutter()
    for chunk in chunks:
        piecemeal.feed(chunk)
    whole.feed(b"".join(chunks))
    piecemeal.finish()
    whole.finish()
    lines = whole.take()
    assert piecemeal.take() == lines and b"".join(lines) == b"".join(chunks)


@pytest.mark.parametrize(("ending", "expected"), [("close", [b"one\n", b"tw"]), ("stop", [b"one\n"])])
def test_a_pipe_is_emptied_as_it_ends_and_only_a_closed_one_ends_its_last_line(ending, expected):
    reading, writing = os.pipe()
    os.write(writing, b"one\ntw")
    source = Pipe(reading, "a pipe")

    async def read():
        source.stop() if ending == "stop" else os.close(writing)
        found = []
        while lines := await source.read():
            found += lines
        return found

    assert asyncio.run(read()) == expected
    os.close(reading)
    if ending == "stop":
        os.close(writing)


def test_a_journal_that_is_cut_anywhere_gives_its_whole_entries(tmp_path):
    path = tmp_path / "journal"
    entries = [Entry(number, [b"row\n"], {"offset": number}) for number in range(3)]
    journal = Journal(path)
    for entry in entries:
        journal.append(entry)
    journal.flush()
    journal.close()
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length] + bytes(20))  # a power cut may leave zeros
        assert list(read_journal(path))[: 3 * length // len(content)] == entries[: 3 * length // len(content)]
        assert all(entry in entries for entry in read_journal(path))
