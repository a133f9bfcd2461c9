"""All that a release offered is still offered: names, arguments, scenario keys, columns and flags.

Each file in `kept/` lists the surface of one release, and is never written anew. To list a new one:

    python tests/test_public_surface.py > tests/kept/surface-RELEASE.json

A listing maps each thing on offer to the facts about it that a program can depend on.
"""

import dataclasses
import inspect
import json
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import msgspec
import msgspec.inspect as types
import pytest
import typer

import streamtree
from streamtree.cli.app import main
from streamtree.data import LED, SEA, Hyperplane
from streamtree.protocol import Node
from streamtree.sim import simulate, sweep
from streamtree.sim.scenario import Scenario
from streamtree.stream.settings import SETTING_NAMES

TESTS = Path(__file__).parent
RELEASES = sorted((TESTS / "kept").glob("surface-*.json"))
PACKAGES = ["", ".data", ".forest", ".protocol", ".report", ".shuffle", ".sim", ".text"]
SPECIAL_METHODS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "_repr_html_"}


def is_ours(cls):
    return cls.__module__.startswith("streamtree")


def call_surface(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if any(p.name.startswith("_") and p.default is p.empty for p in parameters):
        yield name, {}  # It needs a private argument, so no program can call it.
        return
    yield name, {"callable": True}
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name}(*)", {"position": position}
        elif parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name}(**)", {}
        else:
            facts = {"of": name, "optional": parameter.default is not parameter.empty}
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                facts["by_keyword"] = True
            if parameter.kind is not parameter.KEYWORD_ONLY:
                facts["position"] = position
            yield f"{name}({parameter.name})", facts


def class_surface(name, cls, instances):
    """What river and scikit-learn hand down changes with their versions, so their classes stand for it."""
    yield from call_surface(name, cls)
    members = set()
    for base in cls.__mro__:
        if is_ours(base):
            members |= set(vars(base))
        elif base.__module__.startswith(("river", "sklearn.base")) or base is tuple:
            yield f"{name} is a {base.__name__}", {}
    for member in sorted(members):
        if (member.startswith("_") and member not in SPECIAL_METHODS) or member.endswith("_request"):
            continue
        if inspect.isroutine(value := getattr(cls, member)):
            yield from call_surface(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}", {}
    attributes = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for instance in instances:
        if type(instance) is cls:
            attributes += vars(instance)
    for attribute in attributes:
        if not attribute.startswith("_"):
            yield f"{name}.{attribute}", {}


def python_surface():
    nodes = []

    class Witness(Node):
        name = "witness"

        def __init__(self, setup):
            super().__init__(setup)
            nodes.append(Node(setup))

    simulate("sea", rows=100, nodes=1, protocols=[Witness])
    fitted = [streamtree.load(path) for path in sorted((TESTS / "store" / "models").glob("*.model"))]
    instances = [*fitted, *nodes, SEA(), LED(), Hyperplane()]
    for package in PACKAGES:
        module = import_module(f"streamtree{package}")
        for short_name in module.__all__:
            name = f"{module.__name__}.{short_name}"
            value = getattr(module, short_name)
            if inspect.isclass(value):
                yield from class_surface(name, value, instances)
            else:
                yield from call_surface(name, value) if callable(value) else [(name, {})]


def keys_below(name, kind):
    """The keys and the fixed choices in a scenario's value of this type."""
    if isinstance(kind, types.Metadata):
        yield from keys_below(name, kind.type)
    elif isinstance(kind, types.UnionType):
        for member in kind.types:
            yield from keys_below(name, member)
    elif isinstance(kind, types.CollectionType):
        yield from keys_below(name, kind.item_type)
    elif isinstance(kind, types.LiteralType):
        for choice in kind.values:
            yield f"{name} = {choice}", {}
    elif isinstance(kind, types.StructType | types.DataclassType):
        # The ideal radio's preset may be left out.
        if getattr(kind, "tag", None) not in (None, "ideal"):
            name = f"{name}[{kind.tag_field} = {kind.tag}]"
            yield name, {}
        for field in kind.fields:
            key = f"{name}.{field.encode_name}"
            yield key, {"of": name, "optional": not field.required}
            yield from keys_below(key, field.type)


def scenario_surface():
    below = dict(keys_below("scenario", msgspec.inspect.type_info(Scenario)))
    tables = {facts["of"] for facts in below.values() if "of" in facts}
    yield from below.items()
    for table in tables:
        yield table, below.get(table, {}) | {"callable": True}
    for setting in SETTING_NAMES:
        yield f"scenario.tree.{setting}", {}


def column_surface():
    scenario = {"rows": 600, "nodes": 3, "protocols": ["local"]}
    result = simulate(**scenario)
    with tempfile.TemporaryDirectory() as folder:
        swept = sweep(scenario | {"sweep": {"seeds": 2}}, folder, n_jobs=1)
    tables = {"evaluate": streamtree.evaluate(streamtree.HoeffdingTreeClassifier(), "sea", rows=100)}
    for owner in (result, swept):
        for field in dataclasses.fields(owner):
            if hasattr(value := getattr(owner, field.name), "column_names"):
                tables[f"{type(owner).__name__}.{field.name}"] = value
    for name, table in tables.items():
        for column in table.column_names:
            yield f"column {name}[{column}]", {}
    for key in result.to_dict():
        yield f"key Result.to_dict()[{key}]", {}


def command_surface():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as run, mock.patch("logging.getLogger"):
        main()
    (app,) = run.call_args.args
    for command_name, command in typer.main.get_command(app).commands.items():
        name = f"$ streamtree {command_name}"
        yield name, {"callable": True}
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        for parameter in command.params:
            facts = {"of": name, "optional": not parameter.required}
            if parameter.multiple or parameter.nargs == -1:
                facts["repeatable"] = True
            if parameter in arguments:
                spellings = [f"<argument {arguments.index(parameter)}>"]
            else:
                spellings = [*parameter.opts, *parameter.secondary_opts]
                facts["values"] = 0 if parameter.is_flag else parameter.nargs
            for spelling in spellings:
                yield f"{name} {spelling}", facts
                for choice in parameter.type_descriptor.choices or ():
                    yield f"{name} {spelling} {choice}", {}


def list_surface():
    return dict([*python_surface(), *scenario_surface(), *column_surface(), *command_surface()])


def breaks(released, today):
    """Why a program that was written against `released` could fail today."""
    found = []
    for name, facts in released.items():
        if name not in today:
            found.append(f"{name} is gone")
            continue
        for fact, value in facts.items():
            # What had to be given may become optional.
            if today[name].get(fact) != value and (fact, value) != ("optional", False):
                found.append(f"{name}: {fact} was {value}, and is {today[name].get(fact)}")
    for name, facts in today.items():
        was_callable = released.get(facts.get("of"), {}).get("callable")
        if was_callable and name not in released and not facts["optional"]:
            found.append(f"{name} is new, and must be given")
    return found


@pytest.fixture(scope="module")
def today():
    return list_surface()


def test_all_that_was_released_is_still_offered(today):
    assert RELEASES
    for path in RELEASES:
        assert breaks(json.loads(path.read_text()), today) == []


@pytest.mark.parametrize(
    "name",
    [
        "streamtree.report.plot_tree",
        "streamtree.HoeffdingTreeClassifier.debug_one",
        "streamtree.HoeffdingTreeClassifier(grace_period)",
        "streamtree.forest.RandomForestClassifier.classes_",
        "streamtree.protocol.Node.setup",
        "streamtree.sim.Result.spectral_gap",
        "scenario.radio.loss",
        "scenario.tree.delta",
        "column Result.summary[bytes]",
        "$ streamtree evaluate --no-header",
        "$ streamtree forest --preset gcforest",
    ],
)
def test_the_loss_of_each_kind_of_thing_is_seen(today, name):
    without = {key: facts for key, facts in today.items() if key != name}
    assert f"{name} is gone" in breaks(json.loads(RELEASES[0].read_text()), without)


@pytest.mark.parametrize(
    ("changed", "n_breaks"),
    [
        (lambda a, b=1, *, c=2: None, 0),
        (lambda a=0, b=1, c=2, d=3, **more: None, 0),
        (lambda a, b=1: None, 1),
        (lambda a, renamed=1, *, c=2: None, 1),
        (lambda a, new=0, b=1, *, c=2: None, 1),
        (lambda a, b, *, c=2: None, 1),
        (lambda a, *, b=1, c=2: None, 1),
        (lambda a, /, b=1, *, c=2: None, 1),
        (lambda a, b=1, *, c=2, new: None, 1),
    ],
)
def test_a_signature_may_only_widen(changed, n_breaks):
    released = dict(call_surface("f", lambda a, b=1, *, c=2: None))
    assert len(breaks(released, dict(call_surface("f", changed)))) == n_breaks


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in sorted(list_surface().items())]
    print("{\n" + ",\n".join(lines) + "\n}")
