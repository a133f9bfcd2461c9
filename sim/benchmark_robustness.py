"""The protocols under loss, budgets and skewed clocks: python sim/benchmark_robustness.py DATA [PART...]

DATA holds rain_australia/weatherAUS.csv.gz and grenoble_links/grenoble.k7.gz. Accuracy is the global one.
"""

import gzip
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from benchmark_protocols import GRENOBLE_FILE, STATIONS, STATIONS_FILE, Runs, Table, print_parts

AWAKE = {"preset": "802.15.4", "listening": "always"}
CASES = list(product(("sea", "agrawal"), ("auto", "mc")))


def _runs(stream: str, leaves: str, protocols: list[str], **settings: Any) -> Runs:
    usual = {"rows": 30_000, "sharing": "label-skew", "personal": False, "tree": {"leaf_prediction": leaves}}
    return Runs(stream, protocols, **usual | settings)


def _global(runs: Runs, protocol: str) -> str:
    return runs.percent(protocol, "global_accuracy")


def bursts(data: Path) -> Table:
    yield (
        "network",
        "stream",
        "leaves",
        "calm",
        "in bursts",
        "`central` in bursts",
        "trees x leaves",
        "over central",
    )
    for (name, nodes, loss), (stream, leaves) in product(
        (("exact", 200, 0.1), ("consensus", 50, 0.3)), CASES
    ):
        calm = _runs(stream, leaves, [name], nodes=nodes)
        hurt = _runs(stream, leaves, ["central", name], nodes=nodes, radio={"loss": loss, "burst_frames": 20})
        scores = _global(calm, name), _global(hurt, name), _global(hurt, "central")
        yield (
            f"`{name}`, {nodes} nodes, {loss:.0%}",
            stream,
            leaves,
            *scores,
            hurt.trees(name),
            hurt.over_central(name),
        )


def lossy_radio(data: Path) -> Table:
    yield "protocol", "stream", "leaves", "calm", "30% loss", "trees x leaves", "kB, calm", "kB"
    for name, (stream, leaves) in product(("exact", "consensus"), CASES):
        calm, hurt = (_runs(stream, leaves, [name], radio=AWAKE, loss=loss) for loss in (0.0, 0.3))
        scores = _global(calm, name), _global(hurt, name)
        yield (
            f"`{name}`",
            stream,
            leaves,
            *scores,
            hurt.trees(name),
            calm.kilobytes(name),
            hurt.kilobytes(name),
        )


def grenoble(data: Path) -> Table:
    """The good links leave some nodes out, so all links are tried both with those nodes and without."""
    yield "radio", "links", "stream", "nodes", "global", "trees x leaves", "kB"
    trace = data / GRENOBLE_FILE
    for preset, stream in product(("ideal", "802.15.4"), ("sea", "agrawal")):
        radio = preset if preset == "ideal" else AWAKE
        good = _runs(
            stream, "auto", ["exact"], radio=radio, topology=trace, min_delivery=0.7, drop_unreachable=True
        )
        with tempfile.TemporaryDirectory() as folder:
            among = _trace_among(trace, good.results[0].positions["node"].to_pylist(), Path(folder))
            same_nodes = _runs(stream, "auto", ["exact"], radio=radio, topology=among)
        everything = _runs(stream, "auto", ["exact"], radio=radio, topology=trace)
        for links, runs in ("70% both ways", good), ("all, same nodes", same_nodes), ("all", everything):
            n_nodes = len(runs.results[0].positions)
            yield (
                preset,
                links,
                stream,
                n_nodes,
                _global(runs, "exact"),
                runs.trees("exact"),
                runs.kilobytes("exact"),
            )


def _trace_among(trace: Path, nodes: list[str], folder: Path) -> Path:
    settings, header, *rows = gzip.decompress(trace.read_bytes()).decode().splitlines()
    ends = [header.split(",").index(name) for name in ("src", "dst")]
    kept = [row for row in rows if all(row.split(",")[end] in nodes for end in ends)]
    (folder / "among.k7").write_text("\n".join([settings, header, *kept]))
    return folder / "among.k7"


def budgets(data: Path) -> Table:
    yield "protocol", "budget", "own rows", "global", "kB", "busiest node's bytes a period"
    for name, budget in product(("exact", "sampled", "gossip", "consensus"), (30, 85)):
        runs = Runs(data / STATIONS_FILE, [name], [0], budget=budget, **STATIONS)
        busiest = runs.of(name, "busiest_node_bytes")[0] / runs.results[0].to_dict()["periods"]
        yield (
            f"`{name}`",
            budget,
            runs.percent(name),
            _global(runs, name),
            runs.kilobytes(name),
            f"{busiest:.0f}",
        )


def adaptive(data: Path) -> Table:
    yield "protocol", "own rows", "global", "kB", "over central"
    runs = Runs(data / STATIONS_FILE, ["central", "exact"], [0], adaptive=True, **STATIONS)
    for name in "central", "exact":
        yield (
            f"`{name}`",
            runs.percent(name),
            _global(runs, name),
            runs.kilobytes(name),
            runs.over_central(name),
        )


def clocks(data: Path) -> Table:
    yield "stream", "leaves", "protocol", "one clock", "random offsets", "trees x leaves"
    protocols = ["central", "consensus", "exact"]
    for stream, leaves in CASES:
        shared = _runs(stream, leaves, protocols, rows=50_000)
        own = _runs(stream, leaves, protocols, rows=50_000, clocks={"offset_s": 1e6, "drift_ppm": 50})
        for name in protocols:
            yield stream, leaves, f"`{name}`", _global(shared, name), _global(own, name), own.trees(name)


def headline(data: Path) -> Table:
    yield "protocol", "own rows", "global", "kB"
    protocols = ["local", "central-packed", "sampled", "gossip", "exact"]
    runs = Runs(data / STATIONS_FILE, protocols, [0], radio=AWAKE, **STATIONS)
    for name in protocols:
        yield f"`{name}`", runs.percent(name), _global(runs, name), runs.kilobytes(name)


if __name__ == "__main__":
    print_parts(__doc__, bursts, lossy_radio, grenoble, budgets, adaptive, clocks, headline)
