"""`streamtree show`: what a saved model is, and the rules of its trees."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree.cli.options import Json
from streamtree.cli.output import print_json, printable

# A forest's tree has thousands of nodes, and a first look should fit on a screen.
_GLANCE_DEPTH = 3


def command(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    tree: Annotated[
        int | None, Option(min=0, help="Show the whole of this tree of a forest, counting from 0.")
    ] = None,
    max_depth: Annotated[int | None, Option(min=0, help="Show only this many levels of splits.")] = None,
    graphviz: Annotated[bool, Option("--graphviz", help="Print only the tree, in Graphviz's DOT.")] = False,
    as_json: Json = False,
    leaves: Annotated[
        bool, Option("--leaves", help="Also list each leaf's own model, term by term.")
    ] = False,
) -> None:
    """Describe a saved model, and print a tree as rules.

    Examples:
        streamtree show rain.model --max-depth 3
        streamtree show forest.model --tree 2 --graphviz
    """
    from streamtree.cli.models import frozen_classifier, summary
    from streamtree.store import load
    from streamtree.store.kinds import kind_of
    from streamtree.tree.frozen import ModelKind
    from streamtree.tree.rules import to_graphviz, to_rules

    if graphviz and as_json:
        raise InputError("choose one of --graphviz and --json")
    if graphviz and leaves:
        raise InputError("--leaves is for the rules, and not for --graphviz")
    model = load(model_file)
    if kind_of(model) == "anomaly_detector":
        from streamtree.cli import anomalies

        if graphviz or leaves or tree is not None or max_depth is not None:
            raise InputError("an anomaly detector has no tree to show")
        (print_json if as_json else _print_facts)(anomalies.summary(model))
        return
    frozen = frozen_classifier(model)
    glance = tree is None and max_depth is None and frozen.kind is not ModelKind.TREE
    depth = _GLANCE_DEPTH if glance else max_depth
    facts = summary(model, frozen)
    shown = frozen.tree(tree or 0)
    if graphviz:
        print(printable(to_graphviz(shown, depth)))
    elif as_json:
        print_json(facts | {"rules": to_rules(shown, depth, leaves=leaves)})
    else:
        _print_facts(facts)
        if glance:
            print("\nThe top of tree 0. For more, use --tree and --max-depth.")
        print(printable(f"\n{to_rules(shown, depth, leaves=leaves)}"))


def _print_facts(facts: dict[str, Any]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(printable(f"{name.replace('_', ' '):{width}}  {_shown(value)}"))


def _shown(fact: Any) -> str:
    """Spell a fact about the model. A long list is cut short, and a fraction gets four digits."""
    from streamtree._words import listed

    if isinstance(fact, list):
        return listed(fact, 12)
    return f"{fact:.4g}" if isinstance(fact, float) else str(fact)
