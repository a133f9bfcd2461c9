"""Finding which of a source's columns play the `Roles` that the user named."""

import logging
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Block
from streamtree.data.io.bookkeeping import bookkeeping_columns
from streamtree.data.io.column_names import find_column, is_numbered, match_name
from streamtree.data.io.roles import FILE, Roles

log = logging.getLogger("streamtree")


class Assignment(NamedTuple):
    """A source's columns by role, under the names that the source gives them."""

    keys: dict[str, Hashable]  # the columns of the "label" and the "node", where there are any
    time: list[Hashable]
    features: dict[Hashable, Hashable]  # from a feature's name in the source to the name that it is given


def assign(roles: Roles, block: Block) -> Assignment:
    """Find the named columns in a source's first block. Unless the features are named, they are the rest."""
    names = [name for name in block.columns if name != FILE]
    named = {"label": roles.label, "node": roles.node}
    keys = {role: find_column(names, name, block.origin) for role, name in named.items() if name is not None}
    if roles.node_from_file:
        keys["node"] = FILE
    time = [find_column(names, name, block.origin) for name in roles.time]
    # Where the features are named, what was dropped in training need not be there.
    drop = [name for name in roles.drop if roles.features is None or match_name(names, name) is not None]
    uses = Counter([*keys.values(), *time, *{find_column(names, name, block.origin) for name in drop}])
    if twice := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"column {twice[0]!r} can be only one of the label, node, time and dropped")

    rest = [name for name in names if name not in uses]
    if roles.features is None and (added := [name for name in bookkeeping_columns(block) if name in rest]):
        log.info("%s: left out, as they only number the rows or tables: %s", block.origin, listed(added))
        rest = [name for name in rest if name not in added]
    if roles.labelled and roles.label is None and rest:
        keys["label"] = rest.pop()
        log.info("no --label was given, so the label is the last column, %r", keys["label"])
    features = _features(roles, rest, block)
    if len(features) < len(roles.features or ()) or keys.get("label") in features:
        raise InputError(f"one column of {block.origin} is named for two uses; see --label")
    if not features and not roles.label_is_reading:
        raise InputError(f"{block.origin} has no column left for features; see --separator and --drop")
    return Assignment(keys, time, features)


def _features(roles: Roles, rest: list[Hashable], block: Block) -> dict[Hashable, Hashable]:
    """Match the wanted features to columns by name, or by position if either side has no names."""
    names = list(block.columns)
    wanted = roles.features
    if wanted is None:
        return {name: name for name in rest}
    if not roles.text and not set(map(str, wanted)) <= set(rest):
        from_array = list(wanted) == list(range(len(wanted)))
        if len(rest) == len(wanted) and (from_array or is_numbered(names[: len(rest)])):
            return dict(zip(rest, wanted, strict=True))
        if from_array:
            raise InputError(f"{block.origin} has {len(rest)} features, where {len(wanted)} are expected")
    return {find_column(names, name, block.origin): name for name in wanted}
