"""Bring a scenario of an earlier version up to date, by writing out the settings that it meant.

Defaults may improve between releases, but a stored experiment keeps its settings. So whoever changes a
default raises `VERSION`, and adds a step here that gives older scenarios the old value.
"""

from collections.abc import Callable, Mapping
from typing import Any

from streamtree.data.io.memory import has_numeric_labels
from streamtree.data.streams.generators import SYNTHETIC
from streamtree.data.task import Task
from streamtree.protocol.options import migrated_options

VERSION = 3

Settings = dict[str, Any]


def migrated(settings: Mapping[str, Any]) -> Settings:
    """Return the settings as today's version states them. Their `version` must be a known one."""
    result = dict(settings)
    for version in range(result.get("version", VERSION), VERSION):
        result = _STEPS[version](result)
    return result | {"version": VERSION}


def _from_version_1(settings: Settings) -> Settings:
    """Version 1 ran four protocols, with naive Bayes leaves and without the nodes' own corrections."""
    settings = {"protocols": ["local", "central", "consensus", "exact"], "personal": False} | settings
    if not _predicts_numbers(settings):
        settings = _with_defaults(settings, "tree", leaf_prediction="nba")
    return settings


def _from_version_2(settings: Settings) -> Settings:
    """Version 2 did not run `central-packed` unless asked, and its radios never slept.

    A classifier's `tau` was 0.05, and a forest's `delta` 0.01.
    """
    settings = {"protocols": ["local", "central", "consensus", "exact", "sampled", "gossip"]} | settings
    if isinstance(options := settings.get("protocol"), dict):
        settings["protocol"] = migrated_options(options)
    model = settings.get("model", "tree")
    if model in ("tree", "forest") and not _predicts_numbers(settings):
        settings = _with_defaults(settings, "tree", tau=0.05)
    if model == "forest":
        settings = _with_defaults(settings, "tree", delta=0.01)
    radio = settings.get("radio")
    if isinstance(radio, dict) and radio.get("preset", "ideal") != "ideal":
        settings = _with_defaults(settings, "radio", listening="always")
    return settings


def _with_defaults(settings: Settings, table: str, **defaults: Any) -> Settings:
    """Add keys that a table lacks. A value that is no table is left for validation to refuse."""
    given = settings.get(table, {})
    return settings | {table: defaults | given} if isinstance(given, dict) else settings


def _predicts_numbers(settings: Settings) -> bool:
    source = settings.get("source")
    if isinstance(source, str) and source.lower() in SYNTHETIC:
        return SYNTHETIC[source.lower()].task is Task.REGRESSION
    return bool(settings.get("regression")) or has_numeric_labels(source)


_STEPS: dict[int, Callable[[Settings], Settings]] = {1: _from_version_1, 2: _from_version_2}
