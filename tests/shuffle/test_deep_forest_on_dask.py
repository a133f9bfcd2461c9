import json
import os
import pickle
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

from streamtree import load, save
from streamtree.forest import CascadeClassifier, DeepForestClassifier, DRITReducer
from streamtree.forest.deep import crossfit

X, y = make_classification(2500, 8, n_informative=5, random_state=0)
TABLE = pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"label": y})


@pytest.mark.parametrize("preset", ["auto", "ipdfit"])
def test_a_cluster_grows_the_same_model(dask_client, preset, tmp_path, monkeypatch):
    local = DeepForestClassifier(preset, n_estimators=2, cv=2, max_layers=2, random_state=0)
    remote = clone(clone(local).set_params(executor=dask_client))
    assert remote.executor is dask_client
    expected = local.fit(X, y).predict_proba(X)
    monkeypatch.setattr(crossfit, "_PARTITION_ROWS", 1000)
    save(remote.fit(X, y), tmp_path / "model")
    for model in remote, pickle.loads(pickle.dumps(remote)), load(tmp_path / "model"):
        assert np.array_equal(model.predict_proba(X), expected)
    assert np.array_equal(remote.layer_shuffled_bytes_, local.layer_shuffled_bytes_)


def test_workers_read_parquet_themselves(dask_client, tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=1000)
    remote, local = (DRITReducer(executor=where).fit(tmp_path, "label") for where in (dask_client, None))
    assert np.array_equal(remote.transform(X), local.transform(X))


def test_the_command_takes_a_scheduler(dask_client, run_command, tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet")
    address = dask_client.scheduler.address
    before = dask_client.run(lambda dask_worker: dask_worker.state.executed_count)
    done = run_command(
        "forest", "rows.parquet", "--trees", 1, "--max-layers", 1, "--scheduler", address, "--json"
    )
    assert json.loads(done.stdout)["accuracy"] > 0.7
    assert dask_client.run(lambda dask_worker: dask_worker.state.executed_count) != before


def test_killing_a_worker_in_mid_fit_changes_nothing(dask_client):
    pids = set(dask_client.run(os.getpid).values())
    doomed = [min(pids)]

    def kill_one(what, done, total):
        if what == "layer 2" and done == 2 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    local = CascadeClassifier(20, max_layers=2, blend=True, random_state=0)
    remote = clone(local).set_params(executor=dask_client)
    remote._fit(X, y, progress=kill_one)
    assert not doomed and remote.n_layers_ == 2
    assert np.array_equal(remote.predict_proba(X), local.fit(X, y).predict_proba(X))
