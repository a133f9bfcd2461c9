"""`streamtree simulate`: compare protocols on one simulated sensor network."""

import logging
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._words import digits
from streamtree.cli import options as shared
from streamtree.cli.output import print_classes, print_json, print_table, printable
from streamtree.cli.results import Out, Overwrite, check_out, results_folder
from streamtree.data.options import ReadOptions

if TYPE_CHECKING:
    from streamtree.sim import Result
    from streamtree.sim.results.choice import Aim

_SOURCE = "Files, a scenario (.toml), or a built-in stream: sea, hyperplane, led, agrawal, rbf, friedman..."
_TOPOLOGY = (
    "The graph: geometric, ring, line, grid, star, complete, small-world, or a file of links or positions."
)
_MIN_DELIVERY = "Keep only the measured links that deliver this share both ways."
_DROP_UNREACHABLE = "Leave out the nodes that the links do not reach, and their rows."
_WEIGHTS = (
    "The weights for averaging: metropolis, max-degree, best-constant, fastest, or a file with a matrix."
)
_SINK = "The gateway, which has mains power and to which central sends the rows."
_MOTES = "Under exact, run the C node with this much memory, such as 64k, as every node but the sink."
_PERIOD = "The step of time: a number of rows over the whole network, or with --time a duration such as 7d."
_MODEL = "What the nodes learn: one tree, or a forest of ten trees, which costs more bytes."
_PERSONAL = "Let each node correct the model by what it has learned from its own rows."
_AIM = "Base the advice on each node's own rows, or on the whole network's."
_JOBS = "The most processes that run protocols side by side. The result is the same."
_PREDICTIONS = "Write each row's prediction to the folder of --out."
_SAVE = "Write the single model that does best on the whole network's rows to this file."
_LISTENING = "Whether a real radio listens all the time, or sleeps between short checks."
_LABELLED = "The share of labels that the nodes get to learn from. All are scored."
_LABELLED_NODES = "Give labels to only these nodes. The others predict, and are scored apart. Repeatable."
_SCORE_FROM = "Leave a warm-up out of the scores: this many rows, or with --time a duration such as 30d."
_LABEL_DELAY = (
    "How late each label arrives: a number of its node's own rows, or with --time a duration such as 1d."
)
_MOST_CLASSES = 10
_PROTOCOL = (
    "A protocol to run: local, central, central-packed, consensus, exact, sampled, gossip or "
    "consensus-printed. Repeatable."
)
# The printed table's headings, each with its column of the summary and the function that formats it.
_Columns = dict[str, tuple[str, Callable[[float], str]]]
_CLASS_COLUMNS: _Columns = {
    "accuracy": ("accuracy", "{:.2%}".format),
    "shared": ("shared_accuracy", "{:.1%}".format),
    "unlabelled": ("unlabelled_accuracy", "{:.1%}".format),
    "cost": ("cost", partial(digits, significant=3)),
    "worst": ("worst_node_accuracy", "{:.1%}".format),
    "global": ("global_accuracy", "{:.2%}".format),
    "F1": ("macro_f1", "{:.2f}".format),
    "kappa": ("kappa", "{:.2f}".format),
}
_ERROR_COLUMNS: _Columns = {
    "MAE": ("mae", digits),
    "shared": ("shared_mae", digits),
    "unlabelled": ("unlabelled_mae", digits),
    "worst": ("worst_node_mae", partial(digits, significant=3)),
    "global": ("global_mae", digits),
    "RMSE": ("rmse", digits),
    "R2": ("r2", "{:.2f}".format),
}
_ANOMALY_COLUMNS: _Columns = {
    "ROC AUC": ("roc_auc", "{:.3f}".format),
    "avg. precision": ("average_precision", "{:.3f}".format),
    "alarms": ("alarms", "{:,}".format),
    "of rows": ("alarm_rate", "{:.2%}".format),
}
# By `Task`.
_SCORE_COLUMNS = {
    "classification": _CLASS_COLUMNS,
    "regression": _ERROR_COLUMNS,
    "unsupervised": _ANOMALY_COLUMNS,
}
_COST_COLUMNS: _Columns = {
    "trees": ("distinct_trees", "{:,}".format),
    "leaves": ("leaves", "{:,.1f}".format),
    "kB sent": ("bytes", lambda n_bytes: f"{n_bytes / 1000:,.{1 if n_bytes < 1e6 else 0}f}"),
    "joules": ("energy_j", lambda energy_j: f"{energy_j:,.{2 if energy_j < 100 else 0}f}"),
}


def _network_flag(text: str, metavar: str, default: str | bool = False) -> Any:
    """Declare a flag that is None unless given, so that a scenario's key stands. `default` is only shown."""
    return Option(help=text, metavar=metavar, show_default=default, rich_help_panel="Network")


Personal = Annotated[bool | None, Option("--personal/--no-personal", help=_PERSONAL, show_default="on")]
Source = Annotated[list[str] | None, Argument(metavar="[SOURCE]", help=_SOURCE, show_default="sea")]


@shared.with_read_options
def command(
    source: Source = None,
    label: shared.Label = None,
    regression: shared.Regression = None,
    anomalies: shared.Anomalies = None,
    false_alarm_rate: shared.FalseAlarmRate = None,
    node: shared.Node = None,
    node_from_file: shared.NodeFromFile = None,
    time: shared.Time = None,
    pivot: shared.Pivot = None,
    horizon: shared.Horizon = None,
    lags: shared.Lags = None,
    above: shared.Above = None,
    calendar: shared.Calendar = None,
    drop: shared.Drop = None,
    rows: shared.RowLimit = None,
    nodes: Annotated[int | None, _network_flag("The number of nodes.", "N", "20")] = None,
    topology: Annotated[str | None, _network_flag(_TOPOLOGY, "NAME|FILE", "geometric")] = None,
    degree: Annotated[
        float | None, _network_flag("The mean number of neighbours in a random graph.", "D", "6")
    ] = None,
    radio_range: Annotated[
        float | None, _network_flag("Link the nodes in a file of positions that are this close.", "DISTANCE")
    ] = None,
    trace_channel: Annotated[
        int | None, _network_flag("The channel to use in a k7 trace.", "C", "its first")
    ] = None,
    min_delivery: Annotated[float | None, _network_flag(_MIN_DELIVERY, "SHARE")] = None,
    drop_unreachable: Annotated[
        bool | None, Option("--drop-unreachable", help=_DROP_UNREACHABLE, rich_help_panel="Network")
    ] = None,
    weights: Annotated[str | None, _network_flag(_WEIGHTS, "NAME|FILE", "metropolis")] = None,
    protocol: Annotated[
        list[str] | None, _network_flag(_PROTOCOL, "NAME", "all but consensus-printed")
    ] = None,
    period: Annotated[str | None, _network_flag(_PERIOD, "ROWS|DURATION", "500")] = None,
    arrivals: Annotated[
        str | None,
        _network_flag("How rows reach the nodes over time: poisson, bursts or steady.", "NAME", "poisson"),
    ] = None,
    sharing: Annotated[
        str | None,
        _network_flag("Which rows each node gets: even, label-skew or feature-skew.", "NAME", "even"),
    ] = None,
    labelled: Annotated[float | None, _network_flag(_LABELLED, "SHARE", "1")] = None,
    labelled_nodes: Annotated[list[str] | None, _network_flag(_LABELLED_NODES, "NAME", "all")] = None,
    label_delay: Annotated[str | None, _network_flag(_LABEL_DELAY, "DURATION|ROWS")] = None,
    score_from: Annotated[str | None, _network_flag(_SCORE_FROM, "DURATION|ROWS")] = None,
    rounds: Annotated[int | None, _network_flag("The rounds in each averaging of consensus.", "R")] = None,
    budget: Annotated[
        float | None, _network_flag("The bytes that a node may send in a period, on average.", "BYTES")
    ] = None,
    loss: Annotated[float | None, _network_flag("The chance that a frame is lost, from 0 to 1.", "P")] = None,
    radio: Annotated[
        str | None, _network_flag("The link layer: ideal, 802.15.4 or lora.", "NAME", "ideal")
    ] = None,
    listening: Annotated[str | None, _network_flag(_LISTENING, "always|low-power", "low-power")] = None,
    sink: Annotated[str | None, _network_flag(_SINK, "NODE", "the graph's centre")] = None,
    motes: Annotated[str | None, _network_flag(_MOTES, "RAM")] = None,
    model: Annotated[str | None, Option(metavar="tree|forest", help=_MODEL, show_default="tree")] = None,
    adaptive: Annotated[bool | None, Option("--adaptive", help="Grow trees that follow drift.")] = None,
    personal: Personal = None,
    drift: shared.DriftName = None,
    drift_at: shared.DriftAt = None,
    drift_width: shared.DriftWidth = None,
    seed: Annotated[
        int | None, Option(min=0, help="The random seed. One seed gives one result.", show_default="0")
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", help=_JOBS, show_default="by cores and memory")] = None,
    aim: Annotated[str | None, Option(metavar="own|global", help=_AIM, show_default="own")] = None,
    predictions: Annotated[bool | None, Option("--predictions", help=_PREDICTIONS)] = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help=_SAVE)] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: shared.Json = False,
    *,
    options: ReadOptions,
) -> None:
    r"""Compare protocols on a simulated sensor network.

    The nodes learn one shared model from their own rows. The default radio is an ideal link at 250 kbit/s,
    without collisions or idle listening.

    Examples:
        streamtree simulate sea --nodes 50 --topology grid --loss 0.2
        streamtree simulate weather.csv --label Rain --node Station \
            --time Date --period 7d --out run
    """
    check_out(out, overwrite)
    if predictions and out is None:
        raise InputError("--predictions needs --out, the folder to write them to")
    from streamtree.cli.scoring import check_destination
    from streamtree.sim import simulate

    if save is not None:
        given = [*(source or ()), topology, weights, options.label_file]
        check_destination(save, [name for name in given if name and Path(name).exists()])

    with progress_bar(side_by_side=True) as progress:
        result = simulate(
            source[0] if source and len(source) == 1 else source or None,
            label=label,
            regression=regression,
            anomalies=anomalies,
            false_alarm_rate=false_alarm_rate,
            node=node[0] if node and len(node) == 1 else node or None,
            node_from_file=node_from_file,
            time=time[0] if time and len(time) == 1 else time or None,
            pivot=pivot,
            horizon=horizon,
            lags=lags,
            above=above,
            calendar=calendar,
            drop=drop or None,
            rows=rows,
            nodes=nodes,
            topology=topology,
            protocols=[name for names in protocol for name in names.split(",")] if protocol else None,
            period=period,
            rounds=rounds,
            budget=budget,
            loss=loss,
            radio=radio,
            listening=listening and listening.lower(),
            sink=sink,
            motes=motes,
            model=model and model.lower(),
            adaptive=adaptive,
            seed=seed,
            jobs=jobs,
            progress=progress,
            degree=degree,
            radio_range=radio_range,
            trace_channel=trace_channel,
            min_delivery=min_delivery,
            drop_unreachable=drop_unreachable,
            weights=weights,
            arrivals=arrivals,
            sharing=sharing,
            personal=personal,
            aim=aim and aim.lower(),
            predictions=predictions,
            labelled=labelled,
            labelled_nodes=labelled_nodes or None,
            label_delay=label_delay,
            score_from=score_from,
            drift=shared.drift_from(drift, drift_at, drift_width),
            read=options,
        )
    # Print the figures first, so that they are not lost if the folder cannot be written.
    if as_json:
        print_json(result.to_dict())
    else:
        _print_comparison(result)
        _print_advice(result)
    if out is not None:
        from streamtree.report.pages.simulation import simulation_page

        with results_folder(out, overwrite, simulation_page(result)) as scratch:
            result._write(scratch)
    if save is not None and result._aim().task == "unsupervised":
        from streamtree.cli.anomalies import save_detectors

        save_detectors(result, save)
    elif save is not None:
        _save_best_model(result, save, as_json)


def _save_best_model(result: "Result", path: Path, as_json: bool) -> None:
    """Save the model that does best on the whole network's rows, and say which it is and how good."""
    from streamtree import store
    from streamtree.sim.results.best_model import best_single

    held = {protocol: result._commonest_tree(protocol) for protocol in result.trees}
    aim = result._aim().overall
    protocol = best_single(held, aim, preferred=result.to_dict()["recommended"])
    if protocol is None or (best := held[protocol]) is None:
        raise InputError("there is no model to save, as no node is alive at the end")
    store.save(best.model, path)
    message = f"Saved node {best.node}'s model under {protocol} to {path}."
    if best.score is not None:
        score = _spelled(aim, aim.score, best.score)
        message += (
            f" Without a node's own correction, it {aim.metric.verb} {score} on {aim.rows}, late in the run."
        )
    if as_json:
        logging.getLogger("streamtree").info("%s", message)
    else:
        print(printable(message))


def _print_comparison(result: "Result") -> None:
    """Print a line for each protocol, and a sentence on any that fell behind or emptied a battery."""
    from streamtree.report.incidents import on_healthy_nodes
    from streamtree.report.radios import is_real
    from streamtree.report.words import warm_up

    facts = result.to_dict()
    settings = tomllib.loads(result.scenario)
    print(
        f"rows: {facts['rows']:,}, nodes: {facts['nodes']:,}, links: {len(result.links):,}, "
        f"periods: {facts['periods'] - settings['settle_periods']:,}, "
        f"spectral gap: {result.spectral_gap:.3g}\n"
    )
    if left_out := warm_up(settings.get("score_from")):
        print(f"{left_out}\n")
    if (motes := settings.get("motes")) is not None:
        print(f"Under exact, all nodes but the sink are {motes} motes, which have no own correction.\n")
    columns = _SCORE_COLUMNS[result._aim().task] | _COST_COLUMNS
    for heading in columns.keys() & {"unlabelled", "cost", "ROC AUC", "avg. precision"}:
        if all(row.get(columns[heading][0]) is None for row in facts["protocols"].values()):
            del columns[heading]
    if "unlabelled" in columns or "cost" in columns:  # make room for these on a terminal of 80 columns
        columns = {heading: column for heading, column in columns.items() if heading not in ("kappa", "R2")}
    if "alarms" in columns:
        del columns["trees"], columns["leaves"]
    if not is_real(result):
        del columns["joules"]  # the ideal link leaves out listening, which is most of a real radio's drain
    print_table(
        ["protocol", *columns],
        (
            [name, *("-" if row[key] is None else spell(row[key]) for key, spell in columns.values())]
            for name, row in facts["protocols"].items()
        ),
        fold=False,
    )
    unpredicted = {name: f"{row['unpredicted']:,}" for name, row in facts["protocols"].items()}
    if len(counts := set(unpredicted.values())) > 1:
        print(f"Rows with no prediction: {', '.join(map(' '.join, unpredicted.items()))}.")
    else:
        print(f"Rows with no prediction: {counts.pop()}.")
    for name, row in facts["protocols"].items():
        if sentence := on_healthy_nodes(result, row | {"protocol": name}):
            print(sentence)
        if row["periods_behind"]:
            print(
                f"{name} fell behind: a radio was still sending as {row['periods_behind']:,} periods ended."
            )
        if (days := row["lifetime_days"]) is not None and row["first_battery_empty_s"] is None:
            print(f"{name} would empty its first battery after {days:,.1f} days{_assumed_battery(result)}.")
        if (empty_s := row["first_battery_empty_s"]) is not None:
            print(f"{name} emptied its first battery in period {int(empty_s // result.period_s):,}.")


def _print_advice(result: "Result") -> None:
    """Print the baselines, the protocol to use with its caveats, and how well that finds each class."""
    from streamtree.report.recommendation import none_copes, recommend, trouble_in
    from streamtree.report.words import verdict

    advice = recommend(result)
    aim = result._aim()
    chosen = result.to_dict()["protocols"][advice.protocol]
    if "alarms" in chosen:
        print(f"\nUse {advice.protocol}.", *advice.caveats, sep="\n")
        return
    has_classes = "classes" in chosen
    print()
    for name, guess in aim.baselines.items():
        first, second = (
            _spelled(aim, key, chosen[f"{name}_{key}"]) for key in (aim.own.score, aim.metric.second)
        )
        scores = f"{first}, F1 {second}" if has_classes else f"MAE {first}, RMSE {second}"
        print(f"Baseline, each node's {guess}: {scores}")
    print()
    if trouble := trouble_in(result._summaries()):
        print(trouble)
    verb = "The least bad is" if none_copes(result._summaries()) else "Use"
    score = chosen[aim.score]
    how_good = f"{_spelled(aim, aim.score, score)} accurate" if has_classes else verdict(score, aim.score)
    print(f"{verb} {advice.protocol}: {how_good} on {aim.rows}.")
    for caveat in (*advice.caveats, *advice.findings):
        if caveat != trouble:
            print(caveat)
    if not has_classes:
        return
    rarest = sorted(chosen["classes"], key=lambda row: row["rows"])[:_MOST_CLASSES]
    which = "rarest classes" if len(rarest) < len(chosen["classes"]) else "classes"
    print(f"\nThe {which}, under {advice.protocol}:")
    print_classes(rarest)


def _assumed_battery(result: "Result") -> str:
    """Return the words that name the assumed battery, or none if the user named one."""
    from streamtree.sim.radio.energy import NOMINAL_MAH

    radio = tomllib.loads(result.scenario)["radio"]
    is_named = "battery_j" in radio or "battery_mah" in radio or radio["batteries"]
    return "" if is_named else f", at {NOMINAL_MAH:,.0f} mAh"


def _spelled(aim: "Aim", column: str, score: float | None) -> str:
    """Format a score as the printed table does in that column."""
    return "-" if score is None else dict(_SCORE_COLUMNS[aim.task].values())[column](score)
