"""The deep forest trained by blocks: its memory and time, its accuracy, and its sameness.

    python forest/deep_by_blocks.py scale [--rows N] [--max-leaf-nodes N]
    python forest/deep_by_blocks.py generated [--rows N]
    python forest/deep_by_blocks.py real DATA
    python forest/deep_by_blocks.py same

Rows are generated into the temporary folder, and removed. `scale` needs 5 GB there, and Linux.
"""

import argparse
import math
import multiprocessing
import os
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import load
from distributed import Client, LocalCluster

from streamtree.forest import DeepForestClassifier
from streamtree.forest.deep.blocks.disk import MOST_EDGE_ROWS
from streamtree.forest.engine.bins import bin_rows

N_FEATURES = 18
FILE_ROWS = 250_000
LINK_BYTES_PER_S = 125e6
IDLE_S = 20
SPAWN = multiprocessing.get_context("spawn")


def generate(n_rows, seed):
    """Normal features, and a noisy label that depends on eight of them, partly through products."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, N_FEATURES), np.float32)
    score = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + np.abs(X[:, 4]) + X[:, 5:8].sum(axis=1) / 2
    label = score + random.standard_normal(n_rows) > 0.8
    return pa.table({f"x{at}": X[:, at] for at in range(N_FEATURES)} | {"label": label.astype(np.int8)})


def write_rows(folder, n_rows):
    folder.mkdir()
    for number, start in enumerate(range(0, n_rows, FILE_ROWS), start=1):
        table = generate(min(FILE_ROWS, n_rows - start), number)
        pq.write_table(table, folder / f"{number}.parquet", use_dictionary=False)
    return folder


def unseen_rows():
    table = generate(100_000, seed=0)
    return table.drop_columns("label"), table["label"].to_numpy()


def serve(pipe):
    """Run a scheduler and its workers until told to stop."""
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        scheduler_kwargs={"dashboard": False},
        **address,
    ) as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


@contextmanager
def two_workers():
    """Yield a client and the scheduler's process, which is separate from the driver, as on a real cluster."""
    here, there = SPAWN.Pipe()
    server = SPAWN.Process(target=serve, args=(there,))
    server.start()
    try:
        with Client(here.recv()) as client:
            yield client, psutil.Process(server.pid)
    finally:
        here.send("stop")
        server.join()


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def scale(n_rows, max_leaf_nodes):
    """Fit a tenth of the rows and then all, on two workers of 1 GB, and project to more workers."""
    block_rows = n_rows // 100
    with TemporaryDirectory() as scratch, two_workers() as (client, scheduler):

        def cpu_seconds():
            workers = sum(client.run(time.process_time).values())
            return np.array([workers, time.process_time(), sum(scheduler.cpu_times()[:2])])

        model = DeepForestClassifier(
            n_estimators=1,
            block_rows=block_rows,
            max_layers=2,
            max_leaf_nodes=max_leaf_nodes,
            executor=client,
            random_state=0,
            verbose=True,
        )
        model.fit(write_rows(Path(scratch, "warm"), 20_000), "label")  # loads the kernels
        pids = client.run(os.getpid)
        before = cpu_seconds()
        time.sleep(IDLE_S)
        idle_rates = (cpu_seconds() - before) / IDLE_S
        print(
            "| rows | clock, s | workers, CPU s | driver | scheduler | worker's peak, MB | driver's "
            "| model, MB | layers | accuracy |\n" + "| --- " * 10 + "|"
        )
        for size in n_rows // 10, n_rows:
            folder = write_rows(Path(scratch, str(size)), size)
            before = cpu_seconds()
            started = time.perf_counter()
            model.fit(folder, "label")
            clock_s = time.perf_counter() - started
            used_s = cpu_seconds() - before
            workers_s, driver_s, scheduler_s = used_s
            model_bytes = sum(forest.nbytes for layer in model._cascade.layers for forest in layer.forests)
            print(
                f"| {size:,} | {clock_s:.0f} | {workers_s:.1f} | {driver_s:.1f} | {scheduler_s:.1f} "
                f"| {max(client.run(peak_mb).values()):.0f} | {peak_mb():.0f} | {model_bytes / 1e6:.0f} "
                f"| {model.n_layers_} | {model.score(*unseen_rows()):.2%} |",
                flush=True,
            )
        if client.run(os.getpid) != pids:
            raise SystemExit("a worker was restarted, so its figures are incomplete")
    print(f"\nThe driver has {driver_s / used_s.sum():.1%} of the CPU time.")
    print(f"While idle, workers, driver and scheduler use {idle_rates.round(4)} of a core.\n")
    # That polling goes with the time on the clock, and holds nothing up.
    workers_s, driver_s, scheduler_s = used_s - idle_rates * clock_s
    serial_s = driver_s + scheduler_s + model.n_layers_ * merging_seconds()
    project(model, n_rows, model_bytes, workers_s, serial_s)


def merging_seconds():
    """Time the one serial task of a layer, which finds the bin edges."""
    *columns, labels = generate(MOST_EDGE_ROWS, seed=1).columns
    X = np.column_stack(columns)
    bin_rows(X[:5000], y=labels[:5000])  # loads the kernels
    started = time.process_time()
    bin_rows(X, y=labels)
    return time.process_time() - started


def project(model, n_rows, model_bytes, workers_s, serial_s):
    """Print what more workers would bring, if nothing overlapped."""
    # A row is read twice, written and read to be mixed, stored, given components, and read by six tasks
    # in each layer. Allow twice its size throughout, for those components and its class vectors.
    disk_bytes = (
        n_rows * 2 * 4 * N_FEATURES * (7 + 6 * model.n_layers_) + 2 * model.layer_shuffled_bytes_.sum()
    )
    n_blocks = math.ceil(n_rows / model.block_rows)

    def seconds(n_workers):
        """Return the projected seconds of the tasks, of the serial work, and of the network."""
        share = math.ceil(n_blocks / n_workers) / n_blocks
        return workers_s * share, serial_s, (disk_bytes * share + model_bytes) / LINK_BYTES_PER_S

    print("| workers | tasks, s | serial, s | network, s | speed-up |\n" + "| --- " * 5 + "|")
    for n_workers in 1, 2, 10, 100:
        cells = " | ".join(f"{part:.1f}" for part in seconds(n_workers))
        print(f"| {n_workers} | {cells} | {sum(seconds(1)) / sum(seconds(n_workers)):.1f} |")


def compare_accuracy(name, table, X_test, y_test, n_blocks, fold_trees, seeds, **settings):
    """Blocks against the fit in memory, with as many trees in each forest, and against one block alone."""
    print("| set | fit | accuracy | CPU s |\n" + "| --- " * 4 + "|")
    block_rows = math.ceil(len(table) / n_blocks)
    one_block = table.take(np.random.default_rng(0).choice(len(table), block_rows, replace=False))
    with TemporaryDirectory() as scratch:
        pq.write_table(table.sort_by("label"), Path(scratch, "rows.parquet"))
        in_memory = {"n_estimators": fold_trees}
        fits = {
            f"{n_blocks} blocks": ({"n_estimators": 5 * fold_trees, "block_rows": block_rows}, scratch),
            "one block's rows, in memory": (in_memory, one_block),
            "all rows, in memory": (in_memory, table),
        }
        for how, (own, rows) in fits.items():
            given = (rows, "label") if rows is scratch else (rows.drop_columns("label"), rows["label"])
            started = time.process_time()
            models = [DeepForestClassifier(random_state=s, **own, **settings).fit(*given) for s in seeds]
            cpu_s = (time.process_time() - started) / len(seeds)
            score = np.mean([model.score(X_test, y_test) for model in models])
            print(f"| {name} | {how} | {100 * score:.2f} | {cpu_s:.1f} |", flush=True)


def real(name, data, n_blocks):
    split = load(name, data, frames=True)
    table = pa.Table.from_pandas(split.X_train.rename(columns=str), preserve_index=False)
    table = table.append_column("label", pa.array(split.y_train))
    compare_accuracy(name, table, split.X_test.rename(columns=str), split.y_test, n_blocks, 12, range(3))


def generated(n_rows):
    compare_accuracy(
        "generated", generate(n_rows, seed=1), *unseen_rows(), 10, 2, [0], max_layers=2, n_jobs=2
    )


def fit_small(folder, progress=None, **settings):
    model = DeepForestClassifier(n_estimators=8, block_rows=5000, max_layers=2, random_state=0, **settings)
    model._fit(folder, "label", progress=progress)
    return model


def killer(pid):
    """Return a progress function that kills a process halfway through layer 2."""

    def kill(what, done, total):
        if what == "layer 2" and done == total // 2:
            os.kill(pid, signal.SIGKILL)

    return kill


def die_in_mid_fit(folder, checkpoint):
    fit_small(folder, killer(os.getpid()), checkpoint=checkpoint)


def same():
    """Print how far each way of fitting is from one thread's model."""
    X_test, _ = unseen_rows()
    with TemporaryDirectory() as scratch:
        folder = write_rows(Path(scratch, "rows"), 40_000)
        expected = fit_small(folder).predict_proba(X_test)

        def compare(what, **settings):
            proba = fit_small(folder, **settings).predict_proba(X_test)
            print(f"| {what} | {np.abs(proba - expected).max()} |", flush=True)

        print("| fit | largest difference from one thread |\n| --- | --- |")
        compare("two threads", n_jobs=2)
        with two_workers() as (client, _):
            compare("two workers", executor=client)
            doomed = min(client.run(os.getpid).values())
            compare("two workers, one killed in layer 2", executor=client, progress=killer(doomed))
            if doomed in client.run(os.getpid).values():
                raise SystemExit("no worker was killed")
        checkpoint = Path(scratch, "checkpoint")
        driver = SPAWN.Process(target=die_in_mid_fit, args=(folder, checkpoint))
        driver.start()
        driver.join()
        if driver.exitcode != -signal.SIGKILL:
            raise SystemExit("the driver was not killed")
        compare("resumed, after the driver was killed in layer 2", checkpoint=checkpoint, verbose=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=["scale", "generated", "real", "same"])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--max-leaf-nodes", type=int)
    options = parser.parse_args()
    if options.experiment == "scale":
        scale(options.rows or 20_000_000, options.max_leaf_nodes)
    elif options.experiment == "generated":
        generated(options.rows or 1_000_000)
    elif options.experiment == "real":
        real("adult", options.data, n_blocks=4)
        real("letter", options.data, n_blocks=10)
    else:
        same()


if __name__ == "__main__":
    main()
