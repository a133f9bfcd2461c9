"""The `--help` pages: two plain columns that fit 80 characters, and an example.

Typer's own pages spend half their width on boxes and Python types, so these classes lay the page out:

- A command's docstring is its description. The indented lines after "Example:" are printed as written.
- A flag shows its `metavar`, or the choices of its `Literal`, or else N. A switch shows no value.
- Flags with the same `rich_help_panel` are listed together under that heading.
"""

import inspect
import re
import shutil
import textwrap
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from typer.core import TyperCommand, TyperGroup

_MOST_WIDTH = 100
_NAME_WIDTH = 24  # a longer name gets a line of its own
_NO_BREAK = "\0"  # stands for a space at which a line must not be broken
_EXAMPLE_HEADING = re.compile(r"^(Examples?:)\n", re.MULTILINE)


class HelpCommand(TyperCommand):
    """A command with a plain help page."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        names = [
            _argument_name(param) if param.required else f"[{_argument_name(param)}]" for param in arguments
        ]
        return ["[OPTIONS]", *names]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(_page(self, ctx, {}))


class HelpGroup(TyperGroup):
    """A group of commands with a plain help page."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        summaries = [
            (name, (command.help or "").partition("\n\n")[0]) for name, command in self.commands.items()
        ]
        formatter.write(_page(self, ctx, {"Commands": summaries}))


def _page(command: Any, ctx: Any, sections: dict[str, list[tuple[str, str]]]) -> str:
    """Return a command's help page. Its arguments and flags are added to `sections`."""
    width = min(shutil.get_terminal_size().columns, _MOST_WIDTH) - 1
    description, *example = _EXAMPLE_HEADING.split(inspect.cleandoc(command.help or ""), maxsplit=1)
    parts = [" ".join(["Usage:", ctx.command_path, *command.collect_usage_pieces(ctx)])]
    parts += [_wrap(paragraph, width) for paragraph in description.strip().split("\n\n")]
    if example:
        heading, lines = example
        parts.append(f"{heading}\n{textwrap.indent(textwrap.dedent(lines), '  ')}")

    declared = inspect.signature(command.callback, eval_str=True).parameters if command.callback else {}
    for param in sorted(command.get_params(ctx), key=lambda param: param.param_type_name != "argument"):
        text = " ".join([param.help or "", *_notes(param)])
        if param.param_type_name == "argument":
            sections.setdefault("Arguments", []).append((_argument_name(param), text))
        else:
            choices = _choices(declared[param.name].annotation) if param.name in declared else ()
            heading = param.rich_help_panel if isinstance(param.rich_help_panel, str) else "Options"
            sections.setdefault(heading, []).append((_flag_name(param, choices), text))
    parts += ["\n".join([f"{heading}:", *_columns(rows, width)]) for heading, rows in sections.items()]
    return "\n\n".join(parts)


def _argument_name(param: Any) -> str:
    name = (param.metavar or param.name.upper()).strip("[.]")
    return name + "..." * (param.nargs == -1)


def _flag_name(param: Any, choices: tuple[Any, ...]) -> str:
    names = ", ".join([*param.opts, *param.secondary_opts])
    return names if param.is_flag else f"{names} {param.metavar or '|'.join(choices) or 'N'}"


def _notes(param: Any) -> Iterator[str]:
    """Yield the sentences that follow a parameter's own help."""
    if isinstance(param.show_default, str):
        yield f"Default:{_NO_BREAK}{param.show_default}."
    elif param.required and param.param_type_name == "option":
        yield "Required."
    elif param.show_default and not param.required and type(param.default) in (str, int, float):
        yield f"Default:{_NO_BREAK}{param.default}."


def _choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of the `Literal` inside an annotation, if it has one."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next(filter(None, map(_choices, get_args(annotation))), ())


def _columns(rows: list[tuple[str, str]], width: int) -> Iterator[str]:
    """Yield the lines of names with their descriptions beside them."""
    indent = 4 + max((len(name) for name, _ in rows if len(name) <= _NAME_WIDTH), default=0)
    for name, text in rows:
        described = _wrap(text, width, indent)
        if len(name) > _NAME_WIDTH:
            yield f"  {name}\n{described}"
        else:
            yield f"  {name}{described[2 + len(name) :]}"


def _wrap(text: str, width: int, indent: int = 0) -> str:
    margin = " " * indent
    words = " ".join(text.split())
    width = max(width, indent + _NAME_WIDTH)
    lines = textwrap.fill(
        words, width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
    return lines.replace(_NO_BREAK, " ")
