"""The folder that `--out` names. A command checks it before working, and fills it after printing."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from streamtree._files import atomic_folder, check_folder_is_free

Out = Annotated[Path | None, Option(metavar="DIR", help="Write a report and the results to a new folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the results in --out.")]

# Every file that any command writes. With --overwrite, a folder that holds anything else is still refused.
_RESULT_FILES = (
    "*.parquet",
    "*.sha256",
    "report.html",
    "result.json",
    "scenario.toml",
    "classes.csv",
    "trees.json",
    "trees.tar.xz",
)


def check_out(out: Path | None, overwrite: bool) -> None:
    """Refuse a folder that is in the way or cannot be written to, before the work begins."""
    if out is not None:
        check_folder_is_free(out, overwrite, _RESULT_FILES)


@contextmanager
def results_folder(out: Path, overwrite: bool, page: str) -> Iterator[Path]:
    """Yield a scratch folder that holds the page. Once the caller has added its files, move them to `out`."""
    from streamtree.report.pages.markup import PAGE_NAME

    with atomic_folder(out, overwrite) as scratch:
        (scratch / PAGE_NAME).write_text(page, encoding="utf-8")
        yield scratch
    logging.getLogger("streamtree").info("Wrote the results. Open %s", out / PAGE_NAME)


def write_classifier_results(
    out: Path,
    overwrite: bool,
    train: Sequence[str],
    model: Any,
    found: dict[str, Any],
    scored_on: str,
    label: Any,
) -> None:
    """Write the folder of `forest` or `text`. `found` is the object that the command prints with --json."""
    import pyarrow as pa

    from streamtree.data.io.export import write_csv
    from streamtree.report.pages.models import classifier_page

    with results_folder(out, overwrite, classifier_page(train, model, found, scored_on, label)) as scratch:
        (scratch / "result.json").write_text(json.dumps(found, indent=2))
        write_csv(pa.Table.from_pylist(found["classes"]), scratch / "classes.csv")
