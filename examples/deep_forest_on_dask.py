"""Fit a deep forest on a two-worker Dask cluster, and check that it is the model that threads grow.

It needs the `dask` extra. For a cluster of your own, use `Client("tcp://HOST:8786")`.
"""

import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from streamtree.forest import DeepForestClassifier


def main():
    X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    # First on threads: that compiles the kernels once, and the workers then load them.
    local = DeepForestClassifier(n_jobs=2, random_state=0).fit(X_train, y_train)

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        model = DeepForestClassifier(executor=client, random_state=0, verbose=True).fit(X_train, y_train)

    # The trees have come home, so prediction needs no cluster.
    print(f"test accuracy: {model.score(X_test, y_test):.2%}")
    print("bytes shuffled in each layer:", model.layer_shuffled_bytes_.tolist())
    print("same as on threads:", np.array_equal(model.predict_proba(X_test), local.predict_proba(X_test)))


# Each worker process imports this file.
if __name__ == "__main__":
    main()
