"""Print pins for the oldest versions that pyproject.toml allows, one a line."""

import tomllib
from pathlib import Path

# These install in seconds, and quick tests use them. Another NumPy or Numba would compile every kernel again.
TRIED = {
    "distributed",
    "jinja2",
    "matplotlib",
    "msgspec",
    "networkx",
    "pyarrow",
    "python-calamine",
    "rich",
    "rjieba",
    "typer",
}

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["dask"] + extras["text"]:
    name, _, least = requirement.partition(">=")
    if name in TRIED:
        print(f"{name}=={least}")
    if name == "distributed":
        print(f"dask=={least}")  # the two are released in step
