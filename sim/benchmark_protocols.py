"""Accuracy and bytes of the protocols: python sim/benchmark_protocols.py DATA [PART...]

DATA holds rain_australia/weatherAUS.csv.gz and grenoble_links/grenoble.k7.gz. The results depend on the seeds
alone, and not on the machine.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markdown_table import print_table

from streamtree import HoeffdingTreeClassifier, evaluate
from streamtree.sim import Result, simulate

STREAMS = ("sea", "hyperplane", "led", "agrawal", "rbf")
SEEDS = [0]  # --seeds adds more
STATIONS = {"label": "RainTomorrow", "node": "Location", "time": "Date", "drop": ["RISK_MM"], "period": "7d"}
STATIONS_FILE = "rain_australia/weatherAUS.csv.gz"
GRENOBLE_FILE = "grenoble_links/grenoble.k7.gz"
ALL = ("local", "central", "central-packed", "consensus", "consensus-printed", "exact", "sampled", "gossip")
Table = Iterator[Sequence[Any]]


class Runs:
    """One setting on several seeds."""

    def __init__(self, source: Any, protocols: Sequence[str], seeds: Iterable[int] = SEEDS, **settings: Any):
        self.results = [simulate(source, protocols=protocols, seed=seed, **settings) for seed in seeds]

    def of(self, protocol: str, key: str) -> np.ndarray:
        return np.array([result.to_dict()["protocols"][protocol][key] for result in self.results])

    def percent(self, protocol: str, key: str = "accuracy") -> str:
        return f"{100 * self.of(protocol, key).mean():.2f}"

    def kilobytes(self, protocol: str) -> str:
        return f"{self.of(protocol, 'bytes').mean() / 1000:,.0f}"

    def over_central(self, protocol: str) -> str:
        ratios = self.of(protocol, "bytes") / self.of("central", "bytes")
        return f"{ratios.mean():.3g}" + f" ({ratios.max():.3g})" * (len(ratios) > 1 and protocol == "exact")

    def trees(self, protocol: str) -> str:
        return f"{self.of(protocol, 'distinct_trees').max()} x {self.of(protocol, 'leaves').mean():.0f}"


def streams(data: Path) -> Table:
    yield "stream", "leaves", "protocol", "accuracy", "trees x leaves", "kB", "over central"
    for stream, leaves in product(STREAMS, ("auto", "mc")):
        trees = (HoeffdingTreeClassifier(leaf_prediction=leaves) for _ in SEEDS)
        plain = [evaluate(tree, stream, seed=seed)["accuracy"][-1].as_py() for seed, tree in enumerate(trees)]
        yield stream, leaves, "one plain tree", f"{100 * np.mean(plain):.2f}", "", "", ""
        runs = Runs(stream, ALL, tree={"leaf_prediction": leaves})
        for name in ALL:
            yield (
                "",
                "",
                name,
                runs.percent(name),
                runs.trees(name),
                runs.kilobytes(name),
                runs.over_central(name),
            )
        leaf = Runs(stream, ["exact"], tree={"leaf_prediction": leaves, "max_depth": 0})
        cost = f"{(leaf.of('exact', 'bytes') / runs.of('central', 'bytes')).mean():.3g}"
        yield (
            "",
            "",
            "exact, one leaf",
            leaf.percent("exact"),
            leaf.trees("exact"),
            leaf.kilobytes("exact"),
            cost,
        )


def stations(data: Path) -> Table:
    protocols = [name for name in ALL if name != "consensus-printed"]
    runs = Runs(data / STATIONS_FILE, protocols, [0], **STATIONS)
    yield (
        "protocol",
        "accuracy",
        "worst node",
        "global",
        "trees x leaves",
        "kB",
        "over central",
        "busiest node's J",
    )
    for name in protocols:
        rates = (runs.percent(name, key) for key in ("accuracy", "worst_node_accuracy", "global_accuracy"))
        joules = f"{runs.of(name, 'busiest_node_energy_j')[0]:.1f}"
        yield name, *rates, runs.trees(name), runs.kilobytes(name), runs.over_central(name), joules


def same_tree(data: Path) -> Table:
    """Whether `exact` ends with the splits that `central` ends with, and both beside `central-packed`."""
    yield "source", "runs", "identical trees", "same root split", "exact's bytes over central-packed"
    protocols = "central", "central-packed", "exact"
    settings = [(stream, stream, SEEDS, {}) for stream in STREAMS]
    settings.append(("stations", data / STATIONS_FILE, [0], STATIONS))
    for name, source, seeds, options in settings:
        runs = Runs(source, protocols, seeds, **options)
        pairs = [(_conditions(result, "central"), _conditions(result, "exact")) for result in runs.results]
        identical = sum(central == exact for central, exact in pairs)
        same_root = sum(central[:1] == exact[:1] for central, exact in pairs)
        cost = runs.of("exact", "bytes").mean() / runs.of("central-packed", "bytes").mean()
        yield name, len(pairs), identical, same_root, f"{cost:.2f}"


def _conditions(result: Result, protocol: str) -> list[str]:
    """The first node's final tree as indented conditions, without what its leaves predict."""
    tree = next(iter(result.trees[protocol].values()))
    return [line.split(": ")[0] for line in tree.to_rules().splitlines()]


def skew(data: Path) -> Table:
    yield "stream", *(protocols := ("local", "central", "consensus", "exact", "sampled", "gossip"))
    for stream in STREAMS:
        runs = Runs(stream, protocols, sharing="label-skew")
        yield stream, *(runs.percent(name, "global_accuracy") for name in protocols)


def sizes(data: Path) -> Table:
    yield (
        "nodes",
        "stream",
        "central",
        "exact",
        "central's kB",
        "central-packed over central",
        "exact over central",
    )
    for nodes, stream in [*product([100], STREAMS), (1000, "sea")]:
        runs = Runs(stream, ("central", "central-packed", "exact"), [0], nodes=nodes)
        costs = runs.kilobytes("central"), runs.over_central("central-packed"), runs.over_central("exact")
        yield f"{nodes:,}", stream, runs.percent("central"), runs.percent("exact"), *costs


def faults(data: Path) -> Table:
    yield (
        "stream",
        "protocol",
        "no faults",
        "faults",
        "largest fall",
        "trees x leaves",
        "bytes over no faults",
    )
    for stream, name in product(STREAMS, ("consensus", "exact")):
        crash = {"kind": "crash", "root": name == "exact", "share": 0.2, "at": 30.3}  # consensus has no root
        calm, hurt = Runs(stream, [name]), Runs(stream, [name], loss=0.3, faults=[crash])
        fall = f"{100 * (calm.of(name, 'accuracy') - hurt.of(name, 'accuracy')).max():.2f}"
        cost = f"{(hurt.of(name, 'bytes') / calm.of(name, 'bytes')).mean():.1f}"
        yield stream, name, calm.percent(name), hurt.percent(name), fall, hurt.trees(name), cost


def drift(data: Path) -> Table:
    yield (
        "stream",
        "protocol",
        "plain",
        "adaptive",
        "rows to recover, plain",
        "adaptive",
        "trees x leaves",
        "over central",
    )
    protocols = "central", "consensus", "exact"
    for stream in STREAMS:
        both = [Runs(stream, protocols, drift="abrupt", adaptive=adaptive) for adaptive in (False, True)]
        for name in protocols:
            recoveries = (_rows_to_recover(runs.results, name) for runs in both)
            adaptive = both[1].trees(name), both[1].over_central(name)
            yield stream, name, *(runs.percent(name) for runs in both), *recoveries, *adaptive


def _rows_to_recover(results: list[Result], protocol: str) -> str:
    """Until 2,000 rows running, in the mean over seeds, come within 2 points of the 10,000 before it."""
    curves = [result.periods.filter(pc.field("protocol") == protocol)["accuracy"][:100] for result in results]
    curve = np.mean([accuracy.to_numpy() for accuracy in curves], axis=0)
    recovered = np.flatnonzero(
        np.convolve(curve[50:], np.full(4, 0.25), "valid") >= curve[30:50].mean() - 0.02
    )
    return f"{500 * (recovered[0] + 4):,}" if len(recovered) else "over 25,000"


def local_drift(data: Path) -> Table:
    yield "stream", "protocol", "the other 17, without drift", "the other 17", "the 3"
    for stream, name in product(STREAMS, ("consensus", "exact")):
        settings = {}, {"drift": "abrupt", "drift_share": 0.15}
        calm, hit = (
            np.sort(
                [r.nodes["accuracy"].to_numpy() for r in Runs(stream, [name], adaptive=True, **s).results]
            )
            for s in settings
        )
        yield stream, name, *(f"{100 * part.mean():.2f}" for part in (calm[:, 3:], hit[:, 3:], hit[:, :3]))


def rounds(data: Path) -> Table:
    """On a seed of its own, since the default was chosen by it."""
    yield "form", "rounds", "accuracy", "global, label skew", "leaves", "MB"
    for lazy, count in [*product([True], (4, 8, None)), (False, 3)]:
        settings = {"seeds": [100], "rounds": count, "protocol": {"lazy": lazy}}
        even, skewed = (
            [Runs(stream, ["consensus"], sharing=sharing, **settings) for stream in ("sea", "led")]
            for sharing in ("even", "label-skew")
        )
        accuracy, overall, leaves, cost = (
            np.mean([runs.of("consensus", key) for runs in group])
            for group, key in (
                (even, "accuracy"),
                (skewed, "global_accuracy"),
                (even, "leaves"),
                (even, "bytes"),
            )
        )
        figures = f"{100 * accuracy:.2f}", f"{100 * overall:.2f}", f"{leaves:.1f}", f"{cost / 1e6:.1f}"
        yield "lazy" if lazy else "eager", count or "default", *figures


def radios(data: Path) -> Table:
    """Every protocol on each radio, on SEA under label skew. The sink is on the mains."""
    yield (
        "radio",
        "protocol",
        "global",
        "trees x leaves",
        "kB",
        "lost frames",
        "periods behind",
        "lifetime, days",
    )
    low_power = {"listening": "low-power"}
    awake = {"preset": "802.15.4", "listening": "always"}
    field = {"topology": "star", "period_s": 3600}
    settings: dict[str, dict[str, Any]] = {
        "ideal": {},
        "802.15.4": {"radio": awake},
        "802.15.4, low-power": {"radio": {"preset": "802.15.4", **low_power}},
        "802.15.4, Grenoble's links": {"radio": awake, "topology": data / GRENOBLE_FILE},
        "LoRa SF7, hourly star": {"radio": {"preset": "lora", **low_power}, **field},
        "LoRa SF12, hourly star": {"radio": {"preset": "lora", "spreading_factor": 12, **low_power}, **field},
    }
    for (radio, setting), name in product(settings.items(), ALL):
        runs = Runs("sea", [name], rows=30_000, sharing="label-skew", sink=0, **setting)
        summary = pa.concat_tables(result.summary for result in runs.results)
        lost = [pc.mean(summary[key]).as_py() for key in summary.column_names if key.startswith("lost_")]
        lifetime_days = pc.mean(summary["lifetime_days"]).as_py()
        yield (
            radio,
            name,
            runs.percent(name, "global_accuracy"),
            runs.trees(name),
            runs.kilobytes(name),
            "" if None in lost else f"{sum(lost):,.0f}",
            f"{runs.of(name, 'periods_behind').mean():.0f}",
            "" if lifetime_days is None else f"{lifetime_days:,.1f}",
        )


def print_parts(description: str | None, *tables: Callable[[Path], Table]) -> None:
    """Print the tables that the command line names, in Markdown."""
    parts = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=1, help="for the generated streams")
    arguments = parser.parse_args()
    SEEDS[:] = range(arguments.seeds)
    for name in arguments.parts:
        print_table(name, parts[name](arguments.data))


if __name__ == "__main__":
    print_parts(
        __doc__, streams, stations, same_tree, skew, sizes, faults, drift, local_drift, rounds, radios
    )
