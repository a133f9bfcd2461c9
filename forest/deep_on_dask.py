"""The deep forest on a Dask cluster of processes on this machine.

    python forest/deep_on_dask.py DATA same|traffic|speedup [--set NAME] [--trees N]

`same` compares executors, `traffic` projects larger clusters from bytes and CPU seconds, and `speedup`
times the wall clock, which wants an idle machine.
"""

import argparse
import math
import os
import signal
import time
from contextlib import contextmanager

import numpy as np
from datasets import load
from distributed import Client, LocalCluster

from streamtree.forest import DeepForestClassifier
from streamtree.forest.deep.blocks.memory import n_partitions
from streamtree.shuffle import LocalExecutor

LINK_BYTES_PER_S = 125e6


@contextmanager
def warm_cluster(n_workers, split):
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **address
        ) as cluster,
        Client(cluster) as client,
    ):
        fit(split, n_estimators=1, executor=client)  # loads the kernels
        yield client


def fit(split, progress=None, **parameters):
    model = DeepForestClassifier(random_state=0, **parameters)
    model._fit(split.X_train, split.y_train, progress=progress)
    return model


def same(split, n_trees):
    """Print how far each executor's model is from that of one thread."""

    def proba(**parameters):
        return fit(split, n_estimators=n_trees, **parameters).predict_proba(split.X_test)

    def compare(what, **parameters):
        print(f"| {what} | {np.abs(proba(**parameters) - expected).max()} |", flush=True)

    expected = proba()
    print("| executor | largest difference from one thread |\n| --- | --- |")
    compare("two threads", n_jobs=2)
    compare("two threads, all spilled", executor=LocalExecutor(2, memory_budget=0))
    with warm_cluster(2, split) as client:
        compare("two workers", executor=client)
        doomed = [min(client.run(os.getpid).values())]

        def kill_one(what, done, total):
            if what == "layer 2" and done == total // 2:
                os.kill(doomed.pop(), signal.SIGKILL)

        compare("two workers, one killed halfway through layer 2", executor=client, progress=kill_one)
        if doomed:
            raise SystemExit("the fit had no second layer, so no worker was killed")


def traffic(split, n_trees):
    """Measure bytes and CPU seconds on two workers, and project them to larger clusters."""
    n_tasks = {}
    with warm_cluster(2, split) as client:

        def cpu_seconds():
            # The scheduler lives in this process.
            return np.array([time.process_time(), sum(client.run(time.process_time).values())])

        before = cpu_seconds()
        model = fit(
            split, lambda what, _, total: n_tasks.update({what: total}), n_estimators=n_trees, executor=client
        )
        serial_s, parallel_s = cpu_seconds() - before
    if f"layer {model.n_layers_ + 1}" in n_tasks:
        raise SystemExit("a layer was grown and dropped, so its bytes are unknown")

    (n_rows, n_features) = split.X_train.shape
    n_classes = len(model.classes_)
    tasks = n_tasks["layer 1"]
    shuffled = model.layer_shuffled_bytes_
    trees = np.array([sum(forest.nbytes for forest in layer.forests) for layer in model._cascade.layers])
    print("| layer | map tasks | shuffled MB | trees to the driver, MB |\n" + "| --- " * 4 + "|")
    for depth, (shuffled_bytes, tree_bytes) in enumerate(zip(shuffled, trees, strict=True), start=1):
        print(f"| {depth} | {tasks} | {shuffled_bytes / 1e6:.1f} | {tree_bytes / 1e6:.1f} |")
    print(f"\nCPU seconds: {parallel_s:.1f} on the workers, {serial_s:.1f} on the driver and scheduler.\n")

    # For each layer: the features and class vectors as floats and as bins, and a row's label and weight.
    inputs = n_rows * model.n_layers_ * (5 * (n_features + n_classes) + 24)
    n_reducers = n_partitions(n_rows)

    def seconds(n_workers):
        """Return the projected seconds of the tasks, of the driver and of the network."""
        # Workers that hold the inputs pass them on, so the copies double in each round.
        moved = inputs * (1 + math.ceil(math.log2(n_workers))) + trees.sum()
        moved += shuffled.sum() * (1 - 1 / n_workers) / min(n_workers, n_reducers)
        return parallel_s * math.ceil(tasks / n_workers) / tasks, serial_s, moved / LINK_BYTES_PER_S

    print("| workers | tasks, s | driver, s | network, s | speed-up |\n" + "| --- " * 5 + "|")
    for n_workers in 1, 2, 10, 100:
        cells = " | ".join(f"{part:.1f}" for part in seconds(n_workers))
        print(f"| {n_workers} | {cells} | {sum(seconds(1)) / sum(seconds(n_workers)):.1f} |")


def speedup(split, n_trees):
    """Time a fit on one worker and on two, by the wall clock."""
    seconds = []
    for n_workers in 1, 2:
        with warm_cluster(n_workers, split) as client:
            started = time.perf_counter()
            fit(split, n_estimators=n_trees, executor=client)
            seconds.append(time.perf_counter() - started)
    print(f"One worker takes {seconds[0]:.1f} s and two take {seconds[1]:.1f} s: ", end="")
    print(f"{seconds[0] / seconds[1]:.2f} times as fast.")


def main():
    experiments = {experiment.__name__: experiment for experiment in (same, traffic, speedup)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--set", default="adult")
    parser.add_argument("--trees", type=int)
    options = parser.parse_args()
    experiments[options.experiment](load(options.set, options.data), options.trees)


if __name__ == "__main__":
    main()
