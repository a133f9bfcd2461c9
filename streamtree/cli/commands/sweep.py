"""`streamtree sweep`: simulate a scenario over a grid of settings and seeds."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from streamtree._files import atomic_path
from streamtree._progress import progress_bar
from streamtree.cli.cluster import cluster_client
from streamtree.cli.options import Json
from streamtree.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from streamtree.sim import Sweep

log = logging.getLogger("streamtree")

_INTERRUPTED = 130  # a shell's exit status after Ctrl-C


def command(
    scenario: Annotated[Path, Argument(metavar="SCENARIO.toml", help="A scenario with a `sweep` table.")],
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Store the runs in this folder, and resume from it.",
            show_default="results/SCENARIO",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Discard the runs in --out, and start afresh.")
    ] = False,
    jobs: Annotated[int, Option(help="The number of local processes, or -1 for one on each core.")] = -1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Simulate a scenario over a grid of settings and seeds.

    The result is one table of means, with confidence intervals. A sweep that was stopped resumes.

    Examples:
        streamtree sweep sim/scenarios/sweep_loss.toml --out results/loss
    """
    from streamtree.sim import sweep

    out = out or Path("results", scenario.stem)
    try:
        with cluster_client(scheduler) as client, progress_bar() as show:
            result = sweep(
                scenario,
                out,
                n_jobs=jobs,
                executor=client,
                overwrite=overwrite,
                progress=lambda done, total: show(f"{done:,} of {total:,} runs", done, total),
            )
    except KeyboardInterrupt:
        log.warning("Stopped. The finished runs are in %s; run the sweep again to resume.", out)
        raise Exit(_INTERRUPTED) from None
    failures = result._failures()
    if as_json:
        print_json(result.to_dict())
    else:
        _print_means(result)
    _write_page_and_figure(result, out)
    if failures:
        log.error(
            "error: %s of the runs failed, and are left out of the means; run the sweep again to retry them",
            f"{len(failures):,}",
        )
        raise Exit(1)


def _print_means(result: "Sweep") -> None:
    """Print each point's means with the protocol to use marked, and then the caveats."""
    from streamtree.report.sweep_table import aim_of, basis_of, caveats_of, mean_and_interval, settings_of
    from streamtree.sim.sweeps.grid import as_text, describe

    settings = settings_of(result)
    aim = aim_of(result)
    # The table's headings, and the sweep's columns under them.
    measures = {
        aim.metric.noun: aim.own.score,
        "shared": f"shared_{aim.own.score}",
        "global": aim.overall.score,
        "sent": "bytes",
    }
    if "alarms" in result.table.column_names:
        measures = {
            "ROC AUC": "roc_auc",
            "precision": "average_precision",
            "alarms": "alarms",
            "sent": "bytes",
        }
    lines = []
    for setting in settings:
        values = [as_text(value) for value in setting.values.values()]
        for row in setting.rows:
            star = "* " if row["protocol"] == setting.choice and not setting.is_hopeless else ""
            means = [" ".join(mean_and_interval(row, measure)).strip() for measure in measures.values()]
            lines.append([*values, star + row["protocol"], *means])
            values = [""] * len(values)  # a setting is named once, beside its first protocol
    print_table([*result.keys, "protocol", *measures], lines)
    print(f"\nMeans, ± their 95% confidence intervals {basis_of(result)}. * is the protocol to use.")
    for setting in settings:
        if notes := " ".join(filter(None, [setting.trouble, setting.noise])):
            print(printable(f"With {describe(setting.values)}: {notes}" if setting.values else notes))
    for sentence in caveats_of(settings):
        print(printable(sentence))


def _write_page_and_figure(result: "Sweep", out: Path) -> None:
    from streamtree.report import plot_sweep, write_report
    from streamtree.report.pages.markup import PAGE_NAME
    from streamtree.report.sweep_table import first_figure

    write_report(result, out / PAGE_NAME)
    if any(result.table["seeds"].to_pylist()):
        with atomic_path(out / "sweep.png") as scratch:
            figure = plot_sweep(result, *first_figure(result))
            figure.savefig(scratch, format="png", dpi=150)
    else:
        (out / "sweep.png").unlink(missing_ok=True)
    log.info("Wrote the results. Open %s", out / PAGE_NAME)
