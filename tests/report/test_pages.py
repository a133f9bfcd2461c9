import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.models import SharedModel
from streamtree.report import recommend, write_report
from streamtree.report.pages.models import classifier_page
from streamtree.report.pages.simulation import simulation_page
from streamtree.report.words import against_baselines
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
    assert parse(html).figures[:-2] == expected.split()
    assert len([name for name in parse(html).figures if name.startswith("tree")]) == 3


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
    page = parse(simulation_page(simulate("sea", rows=20, nodes=1, protocols=["local"], settle_periods=0)))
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
    assert re.search(r"Under central, \d batter\w+ ran out: node \d in period 0", parse(html).text)


def test_a_runs_warnings_head_its_page(troubled, parse):
    html = simulation_page(replace(troubled, warnings=("'risk' gives the label away",)))
    assert "Warning: 'risk' gives the label away" in parse(html.partition("<h1>")[0]).text


class MeanLabel(SharedModel):
    def statistics(self, X, y, weights):
        return np.array([weights.sum(), weights @ y])

    def predict(self, X):
        weight, total = self.totals
        return np.full(len(X), total / weight if weight else np.nan)


def test_a_model_that_is_no_tree_gets_a_page_without_trees(parse):
    result = simulate(
        "friedman", regression=True, rows=1500, nodes=3, model=MeanLabel, protocols=["local", "exact"]
    )
    html = simulation_page(result)
    page = parse(re.sub(r"<pre>.*?</pre>|<dt hidden>.*?</dt>", "", html, flags=re.DOTALL))
    assert "cost" in page.figures
    assert not re.search(r"(?<!spanning )\b(trees?|leaf|leaves)\b", page.text)


def test_the_ideal_link_shows_no_joules(html):
    assert not re.search(r"\d [kmµ]?J\b|energy spent", html)


def test_faults_and_recovery_come_before_the_table(html, parse):
    top = parse(html.partition("<table")[0]).text
    assert "In period 4, node 5 crashed. In period 8, node 5 restarted." in top
    assert "In period 14, a link failed at nodes 1, 2." in top
    assert "Under exact the network healed: 6 of 6 nodes end up running, with one model." in top
    assert "Under local the network" not in top


@pytest.mark.parametrize(("aim", "group"), [("own", "on own rows"), ("global", "on the network's rows")])
def test_the_gap_stands_under_the_rows_that_it_measures(troubled, aim, group):
    scenario = troubled.scenario.replace('aim = "global"', f'aim = "{aim}"')
    table = simulation_page(replace(troubled, scenario=scenario)).replace("<br>", " ").partition("<table")[2]
    groups, headings, *rows = (
        [
            text
            for span, text in re.findall(r'<t[hd](?: class="[\w ]+")?(?: colspan="(\d)")?>(.*?)</t[hd]>', row)
            for _ in range(int(span or 1))
        ]
        for row in table.partition("</table>")[0].split("</tr>")[:-1]
    )
    assert {len(row) for row in [groups, *rows]} == {len(headings)}
    assert [over for over, name in zip(groups, headings, strict=True) if name.startswith("gap")] == [group]


@pytest.mark.parametrize(
    ("value", "measure", "verdict"),
    [
        (0.9, "accuracy", "beats the best baseline, repeating (80.0%), by 10.0 points."),
        (0.72, "accuracy", "loses to the best baseline, repeating (80.0%), by 8.0 points."),
        (0.8001, "accuracy", "only ties with the best baseline, repeating (80.0%)."),
        (0.6, "mae", "loses to the best baseline, guessing (0.5000), by 0.100: its error is 20.0% higher."),
    ],
)
def test_the_verdict_against_the_baselines_gives_the_gap(value, measure, verdict):
    assert (
        against_baselines(value, {"guessing": 0.5, "repeating": 0.8}, measure).text == f"The model {verdict}"
    )


def test_a_classifiers_page_ranks_its_mistakes(parse):
    classes = [{"label": label, "rows": 9, "precision": 1, "recall": 1, "f1": 1} for label in "ab"]
    scores = {"accuracy": 0.6, "macro_f1": 0.6, "scored_rows": 18, "confusion": [[7, 2], [5, 4]]}
    page = classifier_page(
        ["a.csv"],
        object(),
        scores | {"preset": "auto", "classes": classes, "warnings": ["<b> leaks"]},
        "rows",
    )
    assert "Warning: <b> leaks" in parse(page.partition("<h1>")[0]).text
    assert "beats the baseline, always predicting the commonest class (50.0%), by 10.0" in parse(page).text
    assert "mistakes: b taken for a (5), a taken for b (2)." in parse(page).text
