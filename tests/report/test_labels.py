"""Users' words stay text wherever they are written."""

import csv
import io
import shutil
import subprocess

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from matplotlib.text import Text

from streamtree import report
from streamtree.cli.results import write_classifier_results
from streamtree.protocol import Node
from streamtree.report.figures import style
from streamtree.report.pages.simulation import simulation_page
from streamtree.sim import simulate

LABELS = ["<b>", '"a"', "$x$", "=1+1", "北京", "</script>", r"$\no{$", "_a&amp;", "{{ 7 }}"]
FEATURE, PROTOCOL = "<i>$温度$", "_<u>$p$"


@pytest.fixture(scope="module")
def result():
    """The labels are the nodes, the categories and the classes."""

    class Odd(Node):
        name = PROTOCOL

    nodes, kinds = np.random.default_rng(0).choice(LABELS, (2, 20_000))
    table = pa.table({"node": nodes, FEATURE: kinds, "label": kinds})
    return simulate(table, label="label", node="node", period=2000, protocols=[Odd, "central"])


@pytest.fixture(scope="module")
def tree(result):
    return result.trees["central"][LABELS[0]]


def test_in_a_simulations_page(result, parse):
    page = parse(simulation_page(result))
    assert not {"i", "u"} & {tag for tag, _ in page.elements}
    assert len(page.attributes_of("script")) == 4
    assert {*LABELS, PROTOCOL} <= set(page.drawn_texts)
    assert any(text.startswith(FEATURE) for text in page.drawn_texts)


def test_in_a_classifiers_page_and_csv(tmp_path, parse):
    classes = [{"label": label, "rows": 1, "precision": 1, "recall": 1, "f1": 1} for label in LABELS]
    scores = {"accuracy": 1, "macro_f1": 1, "scored_rows": 9, "confusion": np.eye(9, dtype=int).tolist()}
    found = scores | {"preset": "auto", "classes": classes}
    write_classifier_results(tmp_path / "out", False, ["<s>.csv"], object(), found, "test rows", "<s>")

    page = parse((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert set(LABELS) <= set(page.drawn_texts) & {text for tag, text in page.texts if tag == "th"}
    assert not page.attributes_of("s")
    with (tmp_path / "out" / "classes.csv").open(encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [name.replace("=", "'=") for name in LABELS]


@pytest.mark.filterwarnings("ignore:Glyph" if not style._chinese_font() else "error")
def test_in_figures_even_where_the_user_has_asked_for_tex(result, tree):
    with matplotlib.rc_context({"text.usetex": True}):
        figures = [report.plot_network(result), report.plot_tree(tree), report.plot_accuracy(result)]
    figures += [report.plot_confusion(np.eye(9), LABELS), report.plot_spread(result)]
    for figure in figures:
        figure.savefig(io.BytesIO(), format="png", dpi=40)
        dollars = [text for text in figure.findobj(Text) if "$" in text.get_text()]
        assert dollars
        assert not any(text.get_parse_math() or text.get_usetex() for text in dollars)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_in_graphviz(tree, parse):
    drawn = parse(subprocess.check_output(["dot", "-Tsvg"], input=tree.to_graphviz(), encoding="utf-8"))
    assert {text.rpartition(" (")[0] for text in drawn.drawn_texts if text.endswith("%)")} == set(LABELS)
