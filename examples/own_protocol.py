"""A protocol of your own: each node tells its neighbours only the rows that it got wrong."""

import numpy as np

from streamtree.protocol import Node
from streamtree.sim import simulate


class Mistakes(Node):
    name = "mistakes"

    def observe(self, period, X, y):
        predicted = self.learn(X, y)
        if (wrong := predicted != y).any():
            self.broadcast(np.column_stack([X[wrong], y[wrong]]).astype("<f4").tobytes())
        return predicted

    def receive(self, sender, payload):
        rows = np.frombuffer(payload, "<f4").reshape(-1, self.setup.n_features + 1)
        self.learn(rows[:, :-1], rows[:, -1])


protocols = ["local", "central-packed", "exact", Mistakes]
result = simulate("led", rows=20_000, sharing="label-skew", protocols=protocols)
for name, row in result.to_dict()["protocols"].items():
    print(f"{name:14} {row['global_accuracy']:.1%} right on everyone's rows, for {row['bytes']:,} bytes")
