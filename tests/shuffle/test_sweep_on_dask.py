from streamtree.sim import simulate, sweep


def test_a_sweep_on_a_cluster_gives_the_figures_of_one_process_and_keeps_failures_apart(
    dask_client, tmp_path
):
    base = {"rows": 1000, "nodes": 4, "protocols": ["exact"]}
    scenario = base | {"sweep": {"topology": ["ring", "nonesuch"], "seeds": 2}}
    result = sweep(scenario, tmp_path, executor=dask_client)
    alone = [simulate("sea", topology="ring", seed=seed, **base).summary for seed in (0, 1)]
    for measure in ("accuracy", "bytes"):
        assert result.runs[measure].to_pylist() == [*(run[measure][0].as_py() for run in alone), None, None]
    assert result.table["failed"].to_pylist() == [0, 2]
