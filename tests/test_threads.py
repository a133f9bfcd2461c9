import pytest

from streamtree._threads import on_threads


@pytest.mark.parametrize("n_jobs", [None, 3])
def test_results_keep_their_order_and_a_failure_stops_the_rest(n_jobs):
    started, results = [], []

    def work(task):
        started.append(task)
        return task // (task != 20)

    with pytest.raises(ZeroDivisionError):
        results.extend(on_threads(work, range(1000), n_jobs))
    assert results == list(range(20)) and len(started) < 30
