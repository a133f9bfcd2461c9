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
from streamtree.forest import CascadeClassifier, DeepForestClassifier, DRITReducer, predict_parquet
from streamtree.forest.deep.blocks import memory

X, y = make_classification(2500, 8, n_informative=5, random_state=0)
TABLE = pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"label": y})


@pytest.mark.parametrize("preset", ["auto", "ipdfit"])
def test_a_cluster_grows_the_same_model(dask_client, preset, tmp_path, monkeypatch):
    local = DeepForestClassifier(preset, n_estimators=2, cv=2, max_layers=2, random_state=0)
    remote = clone(clone(local).set_params(executor=dask_client))
    assert remote.executor is dask_client
    expected = local.fit(X, y).predict_proba(X)
    monkeypatch.setattr(memory, "_PARTITION_ROWS", 1000)
    save(remote.fit(X, y), tmp_path / "model")
    for model in remote, pickle.loads(pickle.dumps(remote)), load(tmp_path / "model"):
        assert np.array_equal(model.predict_proba(X), expected)
    assert np.array_equal(remote.layer_shuffled_bytes_, local.layer_shuffled_bytes_)


def test_workers_read_parquet_themselves(dask_client, tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=1000)
    remote, local = (DRITReducer(executor=where).fit(tmp_path, "label") for where in (dask_client, None))
    assert np.array_equal(remote.transform(X), local.transform(X))


def test_a_dask_frame_is_learned_and_predicted_by_blocks_on_a_cluster(dask_client, tmp_path):
    from dask import dataframe

    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=1000)
    local = DeepForestClassifier("gcforest", n_estimators=3, block_rows=900, max_layers=2, random_state=0)
    expected = local.fit(tmp_path / "rows.parquet", "label").predict_proba(TABLE)
    frame = dataframe.from_pandas(TABLE.to_pandas(), npartitions=11)
    remote = clone(local).set_params(executor=dask_client).fit(frame.drop(columns="label"), frame["label"])
    out = tmp_path / "out"
    predict_parquet(remote, tmp_path / "rows.parquet", out, block_rows=900, proba=True, executor=dask_client)
    assert np.array_equal(pq.read_table(out)["p(1)"], expected[:, 1])


def test_the_command_takes_a_scheduler(dask_client, run_command, tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet")
    address = dask_client.scheduler.address
    before = dask_client.run(lambda dask_worker: dask_worker.state.executed_count)
    done = run_command(
        "forest", "rows.parquet", "--trees", 1, "--max-layers", 1, "--scheduler", address, "--json"
    )
    assert json.loads(done.stdout)["accuracy"] > 0.7
    assert dask_client.run(lambda dask_worker: dask_worker.state.executed_count) != before


@pytest.mark.parametrize("by_blocks", [False, True])
def test_killing_a_worker_in_mid_fit_changes_nothing(dask_client, by_blocks):
    dask_client.wait_for_workers(2, timeout=60)
    doomed = [min(dask_client.run(os.getpid).values())]

    def kill_one(what, done, total):
        if what == "layer 2" and done == 2 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    if by_blocks:
        local = DeepForestClassifier(n_estimators=8, block_rows=320, max_layers=2, random_state=0)
    else:
        local = CascadeClassifier(20, max_layers=2, blend=True, random_state=0)
    remote = clone(local).set_params(executor=dask_client)
    remote._fit(X, y, progress=kill_one)
    assert not doomed and remote.n_layers_ == 2
    assert np.array_equal(remote.predict_proba(X), local.fit(X, y).predict_proba(X))
