"""Rewrite the output and pictures of the guide's study: python -m sim.manual.write_study

The page is the script. Its fenced blocks are carried out in order, in an empty folder:

- `console`: the command after `$ ` is run, and what it prints replaces the rest of the block.
- `toml`: the block is saved under the name in its first line, `# NAME`.
- `python`: the block is run.

Then each picture that the page shows is taken from that folder.
The prose is not rewritten: read it against the new output.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "guide" / "study.md"
BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<body>.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"\$ (?P<words>(?:.*\\\n)*.*)\n")  # a final backslash continues the line
PICTURE = re.compile(r"!\[[^]]*\]\(([^)]+)\)")
PROGRAMS = {"python": [sys.executable], "streamtree": [sys.executable, "-m", "streamtree"]}


def carry_out(page: str, folder: Path) -> str:
    """Run the page's blocks in `folder`, and return the page with the commands' fresh output."""
    shutil.copytree(ROOT / "examples", folder / "examples")

    def refreshed(block: re.Match[str]) -> str:
        body = block["body"]
        if block["language"] == "toml":
            name = body.splitlines()[0].removeprefix("# ")
            (folder / name).write_text(body, encoding="utf-8")
        elif block["language"] == "python":
            _output_of([sys.executable, "-c", body], folder)
        elif block["language"] == "console" and (command := COMMAND.match(body)):
            program, *arguments = shlex.split(command["words"].replace("\\\n", " "))
            body = command[0] + _output_of([*PROGRAMS[program], *arguments], folder)
        return f"```{block['language']}\n{body}```"

    return BLOCK.sub(refreshed, page)


def pictures(page: str, folder: Path) -> list[Path]:
    """The file below `folder` for each picture that the page shows."""
    found = {path.name: path for path in folder.rglob("*.png")}
    return [found[name] for name in PICTURE.findall(page)]


def _output_of(command: list[str], folder: Path) -> str:
    environment = os.environ | {"COLUMNS": "110", "PYTHONUTF8": "1"}
    output = subprocess.check_output(command, cwd=folder, env=environment, encoding="utf-8")
    return "".join(line.rstrip() + "\n" for line in output.splitlines())


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with TemporaryDirectory() as scratch:
        page = carry_out(PAGE.read_text(encoding="utf-8"), Path(scratch))
        for picture in pictures(page, Path(scratch)):
            shutil.copy(picture, PAGE.parent)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
