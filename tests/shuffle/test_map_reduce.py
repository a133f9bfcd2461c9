import os
import signal
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.shuffle import LocalExecutor, SideOutput, map_reduce


def unchanged(records):
    return records


def noisy_sums(executor):
    """Sums of floats, which would show any change in the order of the records."""

    def emit(seed, rows):
        random = np.random.default_rng(seed)
        for _ in range(3):
            names = pa.array(random.choice(list("abcde"), rows)).dictionary_encode()
            yield pa.table({"id": random.integers(50, size=rows), "name": names, "x": random.random(rows)})
        yield SideOutput(seed)

    def add(records):
        assert all(chunk.buffers()[1].address % 8 == 0 for chunk in records["x"].chunks)
        return records.group_by("id", use_threads=False).aggregate([("x", "sum")])

    return map_reduce(range(6), emit, add, key="id", partitions=3, shared=[500], executor=executor)


@given(
    st.lists(st.lists(st.tuples(st.integers(-2, 2), st.sampled_from(["", "a", "é", None])))),
    st.integers(1, 5),
    st.sampled_from([0, 100, 2**30]),
)
def test_counts_match_a_counter(blocks, partitions, budget):
    def emit(pairs):
        return pa.table({"n": [n for n, _ in pairs], "word": [word for _, word in pairs]})

    def count(records):
        return records.group_by(["n", "word"]).aggregate([([], "count_all")])

    executor = LocalExecutor(2, budget)
    result = map_reduce(blocks, emit, count, key=["n", "word"], partitions=partitions, executor=executor)
    found = [((row["n"], row["word"]), row["count_all"]) for row in result.table.to_pylist()]
    expected = Counter(pair for block in blocks for pair in block)
    assert len(found) == len(expected) and dict(found) == expected


def test_threads_spilling_and_dask_agree(tmp_path, dask_client):
    plain = noisy_sums(None)
    spilled = noisy_sums(LocalExecutor(2, memory_budget=50_000, spill_dir=tmp_path))
    for other in spilled, noisy_sums(dask_client):
        assert other.table.equals(plain.table)
        assert other.side_outputs == list(range(6))
        assert other.shuffled_bytes == plain.shuffled_bytes
    assert plain.spilled_bytes == 0
    assert plain.shuffled_bytes - 50_000 <= spilled.spilled_bytes < plain.shuffled_bytes
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_spill_files_go_after_a_failure_or_ctrl_c(tmp_path, error):
    pytest.importorskip("polars")  # which puts in a handler of its own
    seen, unstopped = [], []

    def emit(block):
        yield pa.table({"id": [block]})
        if block == 0:
            seen.extend(pa.ipc.open_file(path).num_record_batches for path in tmp_path.glob("*/*.arrow"))
            if error is ZeroDivisionError:
                raise error
            os.kill(os.getpid(), signal.SIGINT)
        for _ in range(2000):
            time.sleep(0.01)
            yield pa.table({"id": [block]})
        unstopped.append(block)

    with pytest.raises(error):
        map_reduce(range(100), emit, unchanged, key="id", executor=LocalExecutor(1, 0, tmp_path))
    assert seen == [1] and not unstopped
    assert not list(tmp_path.iterdir())


def test_blocks_are_drawn_only_as_needed():
    drawn, leads = [], []

    def blocks():
        for block in range(50):
            drawn.append(block)
            yield pa.table({"id": [block]})

    map_reduce(
        blocks(), unchanged, unchanged, key="id", progress=lambda done: leads.append(len(drawn) - done)
    )
    assert len(leads) == 50 and max(leads) < 5


def test_a_failure_on_the_cluster_reaches_the_caller(dask_client):
    with pytest.raises(ZeroDivisionError):
        map_reduce([1, 0], lambda n: pa.table({"id": [1 / n]}), lambda r: r, key="id", executor=dask_client)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: map_reduce([1], lambda n: {"id": [n]}, unchanged, key="id"), "not dict"),
        (lambda: map_reduce([1, "a"], lambda n: pa.table({"id": [n]}), unchanged, key="id"), "agree"),
        (lambda: map_reduce([], unchanged, unchanged, key="id", partitions=0), "partitions"),
        (lambda: map_reduce([], unchanged, unchanged, key="id", executor="dask"), "distributed.Client"),
        (lambda: LocalExecutor(n_jobs=0), "n_jobs"),
        (lambda: LocalExecutor(memory_budget="1GB"), "count of bytes"),
        (lambda: LocalExecutor(spill_dir="nowhere"), "not a folder"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
