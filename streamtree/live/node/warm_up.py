"""Compiles or loads the kernels before a node answers anyone."""

import heapq
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa

from streamtree.protocol import Deployment, Node, Send, Setup
from streamtree.protocol.sensors import screen

_PERIODS = 5
_ROWS = 150


def warm_up(kind: type[Node], deployment: Deployment) -> None:
    """Let two scratch nodes learn random rows. A kernel's first call takes so long that links would fail."""
    pa.array([0])  # Arrow's first array imports pandas, if that is installed, which is as slow.
    if deployment.options.guard:
        screen.warm_up()  # two nodes are too few for their guards to run
    pair = replace(deployment, n_nodes=2, sink=0, spectrum=(0.0, 0.0), budget=None)
    nodes = [kind(Setup(index, (1 - index,), (0.5,), pair)) for index in range(2)]
    random = np.random.default_rng(0)
    schema = deployment.schema
    sizes = [10 if known is None else max(len(known), 1) for known in schema.categories]
    waits: list[tuple[float, int, int, object]] = []
    order = count()

    def carry_out_requests(now: float) -> None:
        while requests := [(node.setup.index, asked) for node in nodes for asked in node.take_requests()]:
            for index, request in requests:
                if isinstance(request, Send):
                    nodes[1 - index].receive(index, request.payload)
                else:
                    heapq.heappush(waits, (now + request.after_periods, next(order), index, request.tag))

    for period in range(_PERIODS):
        for node in nodes:
            X = random.integers(sizes, size=(_ROWS, len(sizes))).astype(np.float64)
            labels = X[:, 0] % len(schema.classes) if schema.classes else X[:, 0]
            y: np.ndarray = labels.astype(schema.task.label_dtype)
            node.predict(X)
            node.adapt(X, y)
            node.observe(period, X, y)
        carry_out_requests(period)
        while waits and waits[0][0] < period + 1:
            now, _, index, tag = heapq.heappop(waits)
            nodes[index].wake(tag)
            carry_out_requests(now)
