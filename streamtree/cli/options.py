"""Arguments and flags that several commands share, as annotations that Typer reads."""

import inspect
import logging
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from streamtree.cli.help import HelpCommand
from streamtree.data.options import DateOrder, DecimalMark, DriftKind, Format, ReadOptions, TimeUnit

if TYPE_CHECKING:
    from streamtree.data.streams.drift import Drift

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE",
        help="Files, - for standard input, or a built-in stream: sea, hyperplane, led, agrawal, rbf, "
        "friedman, bananas, phishing, segments or shuttle.",
    ),
]
Label = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column to predict, by name or number.", show_default="the last"),
]
Regression = Annotated[
    bool | None, Option("--regression", help="Predict the label as a number, not as a class.")
]
Anomalies = Annotated[
    bool | None,
    Option("--anomalies", help="Find unusual rows. No label is needed, and one that is named only scores."),
]
FalseAlarmRate = Annotated[
    float | None,
    Option(
        metavar="SHARE", help="With --anomalies, the share of ordinary rows that alarm.", show_default="0.01"
    ),
]
Node = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The column that names each row's node. Repeat it to join several."),
]
NodeFromFile = Annotated[bool | None, Option("--node-from-file", help="Treat each file as one node's log.")]
Time = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Sort the rows by this column. Repeat it to join a date and a time."),
]
Pivot = Annotated[
    tuple[str, str] | None,
    Option(
        metavar="NAMES VALUES",
        help="Widen a table that has a row for each reading, given its columns of names and of values.",
    ),
]
Horizon = Annotated[
    str | None,
    Option(
        metavar="DURATION|ROWS",
        help="Predict the label this far ahead at the same node, such as 1d, or 3 rows.",
    ),
]
Lags = Annotated[int | None, Option(metavar="N", min=0, help="Add each node's last N readings as features.")]
Above = Annotated[
    float | None, Option(metavar="VALUE", help="Predict whether the label's number exceeds this value.")
]
Calendar = Annotated[
    bool | None, Option("--calendar", help="Add the hour, weekday and season of each row's time as features.")
]
Drop = Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")]
RowLimit = Annotated[int | None, Option("--rows", min=1, help="Use only the earliest N rows.")]
Seed = Annotated[int, Option(min=0, help="The random seed. One seed gives one result.")]
Shuffle = Annotated[bool, Option("--shuffle", help="Hold rows out at random, even if a column holds dates.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
DriftName = Annotated[DriftKind | None, Option(help="Add concept drift to a synthetic stream.")]
DriftAt = Annotated[
    list[int] | None, Option(metavar="ROW", help="The row at the middle of a drift. Repeatable.")
]
DriftWidth = Annotated[int | None, Option(metavar="ROWS", help="How many rows a drift takes.")]


class Command(HelpCommand):
    """A command that warns when a flag for one value is given twice, since only the last value counts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple and not getattr(flag, "is_flag", False):
                message = "%s takes one value and was given %d times; the last, %r, is used"
                logging.getLogger("streamtree").warning(message, flag.opts[0], count, values[flag.name or ""])
        return super().parse_args(ctx, args)


def drift_from(kind: DriftKind | None, at: list[int] | None, width: int | None) -> "Drift | None":
    """Return the drift that --drift, --drift-at and --drift-width describe, or None if none is given."""
    from streamtree.data.streams.drift import Drift

    if not kind and not at and width is None:
        return None
    return Drift(kind or "abrupt", tuple(at or ()), width)


def _flag(kind: Any, text: str, *names: str, metavar: str | None = None) -> Any:
    """Return the annotation of an optional flag that `--help` lists under "Reading files"."""
    return Annotated[kind | None, Option(*names, help=text, metavar=metavar, rich_help_panel="Reading files")]


_READ_FLAGS = {
    "format": _flag(Format, "The file format, if the file's name does not show it."),
    "encoding": _flag(
        str, "The text encoding if it is not UTF-8, such as cp1252, gbk or utf-16.", metavar="NAME"
    ),
    "separator": _flag(str, "The cell separator: one character, tab or space.", metavar="CHAR"),
    "decimal": _flag(DecimalMark, "The decimal mark: a point or a comma.", metavar="CHAR"),
    "header": _flag(bool, "Whether the first row names the columns.", "--header/--no-header"),
    "skip_lines": _flag(int, "Lines to skip at the top of each file.", metavar="N"),
    "skip_bad_lines": _flag(
        bool, "Skip lines that a power cut or a restart has damaged.", "--skip-bad-lines"
    ),
    "sheet": _flag(str, "The sheet to read from a workbook.", metavar="NAME"),
    "missing": _flag(list[str], "A value that means no reading, such as -999. Repeatable.", metavar="TEXT"),
    "nominal": _flag(
        list[str], "Read this column as categories, even if it holds numbers. Repeatable.", metavar="COLUMN"
    ),
    "date_order": _flag(DateOrder, "How to read a date such as 01/02/2024."),
    "time_unit": _flag(TimeUnit, "The unit of a time column of plain numbers."),
    "time_zone": _flag(str, "The zone of local times, such as Europe/Berlin or +09:00.", metavar="ZONE"),
    "label_file": _flag(str, "A separate file with one label for each row.", metavar="FILE"),
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of `ReadOptions`, gathered into its argument `options`."""
    own = inspect.signature(command, eval_str=True).parameters

    @wraps(command)
    def run(**arguments: Any) -> None:
        fields: dict[str, Any] = {}
        for name in _READ_FLAGS:
            if (value := arguments.pop(name)) is not None:
                fields[name] = tuple(value) if isinstance(value, list) else value
        command(**arguments, options=ReadOptions(**fields))

    # Typer makes a command's flags from its signature.
    parameters = [parameter for name, parameter in own.items() if name != "options"]
    for name, kind in _READ_FLAGS.items():
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        )
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
