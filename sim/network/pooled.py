"""The strongest simple rival of a protocol: gradient boosting that gets all nodes' labelled rows for free."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from sim.tasks import settings_of
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

REFIT_GROWTH = 1.3


def pooled_percent(data: Path, task: str, delay_s: float = 0.0) -> str:
    """Return the accuracy of a model that is refitted as a period begins, once the labels have grown by 30%.

    It has no correction for each node. Rows that come before its first fit count as wrong.
    """
    world = build_world(make_scenario(settings_of(data, task)))
    rows = world.rows
    times = np.arange(len(rows)) if rows.time_s is None else rows.time_s
    fits = []  # for each fit, the first row that it predicts and the number of rows that it learns from
    for start in np.unique(world.arrivals.period_starts)[:-1]:
        n_known = np.searchsorted(times, times[start] - delay_s)
        if n_known > REFIT_GROWTH * (fits[-1][1] if fits else 0):
            fits.append((start, n_known))

    is_categorical = np.array([values is not None for values in rows.schema.categories])
    n_right = 0
    for (start, n_known), (end, _) in zip(fits, [*fits[1:], (len(rows), 0)], strict=True):
        columns = np.flatnonzero(~np.isnan(rows.X[:n_known]).all(axis=0))
        model = HistGradientBoostingClassifier(
            max_leaf_nodes=15,
            l2_regularization=1.0,
            early_stopping=False,
            categorical_features=is_categorical[columns],
            random_state=0,
        )
        with threadpool_limits(1):
            model.fit(rows.X[:n_known, columns], rows.y[:n_known])
            n_right += np.sum(model.predict(rows.X[start:end, columns]) == rows.y[start:end])
    return f"{100 * n_right / len(rows):.1f}"
