import re

import matplotlib
import pytest

from streamtree._errors import InputError
from streamtree.report import recommend, write_report
from streamtree.report.pages.models import classifier_page
from streamtree.report.pages.simulation import simulation_page
from streamtree.sim import Result, simulate


@pytest.fixture(scope="module")
def html(troubled):
    return simulation_page(troubled)


def test_the_page_opens_with_the_answer_and_holds_every_figure(troubled, html, parse):
    choice = recommend(troubled).protocol
    score = troubled.to_dict()["protocols"][choice]["global_accuracy"]
    heading = parse(re.search("<h1>.*</h1>", html, re.DOTALL)[0]).text
    assert heading.startswith(f"Use {choice}: {score:.1%} accurate, for ")
    expected = "network global-accuracy accuracy confusion cost traffic disagreement spread tree"
    assert parse(html).figures == expected.split()


def test_the_page_refers_to_nothing_outside_itself(html, parse):
    elements = parse(html).elements
    links = [value for _, given in elements for key, value in given.items() if key.endswith(("href", "src"))]
    ids = {given["id"] for _, given in elements if "id" in given}
    assert {*links, *re.findall(r"url\((.*?)\)", html)} <= {f"#{name}" for name in ids}


def test_a_notebook_shows_the_same_page_whatever_the_matplotlib_settings(troubled, html, parse):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "svg.fonttype": "path"}):
        (frame,) = parse(troubled._repr_html_()).attributes_of("iframe")
    assert frame["srcdoc"] == html


def test_a_notebook_draws_a_tree(troubled, parse):
    tree = troubled.trees["exact"][0]
    assert sum(text.endswith("%)") for text in parse(tree._repr_html_()).drawn_texts) == tree.n_leaves


def test_a_loaded_result_has_the_same_page(troubled, html, tmp_path):
    troubled.save(tmp_path / "run")
    write_report(Result.load(tmp_path / "run"), tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == html


def test_a_report_is_refused_for_a_bad_place_or_object(troubled, tmp_path):
    for result, path in ((troubled, tmp_path), (troubled, tmp_path / "no" / "a.html"), ({}, tmp_path / "a")):
        with pytest.raises(InputError):
            write_report(result, path)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_one_node_has_no_sections_on_the_network(parse):
    page = parse(simulation_page(simulate("sea", rows=20, nodes=1, settle_periods=0)))
    assert "with nothing sent" in page.text
    assert page.figures == ["global-accuracy", "accuracy", "confusion", "tree"]


@pytest.mark.filterwarnings("error")
def test_a_network_that_dies_has_a_page(parse):
    crash = {"kind": "crash", "at": 0, "nodes": [0, 1]}
    page = parse(simulation_page(simulate("sea", rows=1000, nodes=2, protocols=["exact"], faults=[crash])))
    assert "network" in page.figures
    assert "tree" not in page.figures
    assert "No protocol copes: every node is down by the end." in page.text


def test_empty_batteries_come_first_and_each_protocols_events_are_listed(parse):
    result = simulate("sea", rows=2000, nodes=2, protocols=["local", "central"], radio={"battery_j": 1e-5})
    html = simulation_page(result)
    heading = parse(re.search("<h1>.*</h1>", html, re.DOTALL)[0]).text
    assert heading.startswith("Batteries run out under central. Use local")
    assert re.search(r"battery\w central", parse(html).text)


def test_a_classifiers_page_ranks_its_mistakes(parse):
    classes = [{"label": label, "rows": 9, "precision": 1, "recall": 1, "f1": 1} for label in "ab"]
    scores = {"accuracy": 0.6, "macro_f1": 0.6, "scored_rows": 18, "confusion": [[7, 2], [5, 4]]}
    page = classifier_page(["a.csv"], object(), scores | {"preset": "auto", "classes": classes}, "rows")
    assert "mistakes: b taken for a (5), a taken for b (2)." in parse(page).text
