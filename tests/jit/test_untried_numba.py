"""Real models, compiled as they are under a release of Numba that the compiler hooks were not tried on."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import streamtree

PROGRAM = """
import json, sys
import numba
if sys.argv[1] == "untried":
    numba.version_info = numba.version_info._replace(short=(0, 999))
from streamtree import HoeffdingTreeClassifier
from streamtree.data import Agrawal
from streamtree.forest import RandomForestClassifier

X, y = Agrawal(rows=20_000).arrays()
tree = HoeffdingTreeClassifier()
predicted = tree.prequential(X, y).tolist()
row = dict(enumerate(X[0].tolist()))
for _ in range(20):
    tree.learn_one(row, int(y[0]))
forest = RandomForestClassifier(3, random_state=0).fit(X[:500], y[:500])
answers = [predicted, tree.to_rules(), tree.predict_one(row), forest.predict(X[500:1000]).tolist()]
print(json.dumps([tree.n_leaves, "streamtree._jit.compiler" in sys.modules, answers]))
"""


def run(release, **variables):
    command = [sys.executable, "-c", PROGRAM, release]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


@pytest.mark.slow
def test_plain_numba_grows_the_same_trees_and_no_hook_is_imported(tmp_path):
    n_leaves, hooks_imported, answers = run("untried", NUMBA_CACHE_DIR=str(tmp_path))
    assert n_leaves > 5
    assert not hooks_imported
    assert answers == run("installed")[2]


def test_only_the_guarded_module_imports_numbas_internals():
    documented = {"numba", "numba.extending", "numba.types", "numba.core.event"}
    importers = set()
    for path in Path(streamtree.__file__).parent.rglob("*.py"):
        for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(statement, ast.ImportFrom) and statement.module not in documented:
                modules = {f"{statement.module}.{name.name}" for name in statement.names}
            elif isinstance(statement, ast.Import):
                modules = {name.name for name in statement.names}
            else:
                continue
            if any(module.startswith("numba") for module in modules - documented):
                importers.add(path.name)
    assert importers == {"compiler.py"}
