import io
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from streamtree import HoeffdingTreeClassifier, evaluate, report
from streamtree._errors import InputError
from streamtree.forest import RandomForestClassifier
from streamtree.report import series, words
from streamtree.report.figures import map_layout
from streamtree.sim import simulate


def own(table, protocol):
    return table.to_pandas().query("protocol == @protocol")


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_an_accuracy_curve_is_the_share_right_in_the_periods_that_its_axis_names(troubled):
    ax = report.plot_accuracy(troubled, "accuracy").axes[0]
    assert ax.get_xlabel() == "period (each point covers the last 2 periods)"
    for line, protocol in zip(ax.lines, ("local", "central", "exact"), strict=False):
        sums = own(troubled.periods, protocol)[["correct", "rows"]][:24].rolling(2, min_periods=1).sum()
        np.testing.assert_allclose(line.get_ydata(), sums["correct"] / sums["rows"])


def test_faults_and_drifts_are_marked_where_they_happen(troubled):
    marks = {text.get_text(): text.xy[0] for text in report.plot_accuracy(troubled).axes[0].texts}
    assert marks == pytest.approx({"crash": 4, "restart": 8, "drift": 12, "link": 14, "heal": 18}, abs=0.6)


def test_traffic_ends_at_the_summary_and_leaves_out_the_silent(troubled):
    lines = report.plot_traffic(troubled).axes[0].lines[:2]
    assert [line.get_ydata()[-1] for line in lines] == troubled.summary["bytes"].to_pylist()[1:]


def test_cost_names_the_protocols_from_cheapest_to_dearest(troubled):
    assert texts(report.plot_cost(troubled)) == troubled.summary.sort_by("bytes")["protocol"].to_pylist()


@pytest.mark.parametrize("scores", [[0.77, 0.81], [0.81, 0.77]])
def test_of_two_crowded_points_the_higher_has_its_name_above(scores):
    result = simulate("sea", rows=500, nodes=2, protocols=["central", "exact"], settle_periods=0)
    summary = result.summary.to_pydict() | {
        "bytes": [2000, 2001],
        "accuracy": scores,
        "global_accuracy": scores,
    }
    names = report.plot_cost(replace(result, summary=pa.table(summary))).axes[0].texts
    assert [name.xyann[1] > 0 for name in names] == [score == max(scores) for score in scores]


def test_dates_do_not_overlap_where_a_short_run_settles_for_long():
    days = (np.datetime64("2024-03-01") + np.arange(100) // 4).astype(str).tolist()
    log = {"day": days, "x": np.arange(100) % 7, "y": ["wet", "dry"] * 50}
    figure = report.plot_disagreement(simulate(log, time="day", period="1d", nodes=2, protocols=["local"]))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 1 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_disagreement_and_spread_draw_the_tables(troubled):
    trees = report.plot_disagreement(troubled).axes[0].lines[2].get_ydata()
    assert trees.tolist() == own(troubled.periods, "exact")["distinct_trees"].tolist()
    dots = report.plot_spread(troubled).axes[0].lines[0].get_xdata()
    assert dots.tolist() == sorted(
        own(troubled.nodes, "local")["global_accuracy"][:5]
    )  # the last node crashed
    assert report.plot_disagreement(troubled).axes[0].lines[0].get_ydata()[[0, 5]].tolist() == [6, 5]


def test_the_map_crosses_out_a_node_only_while_it_is_down(troubled):
    def strokes(period):
        return report.plot_network(troubled, "exact", "energy", period).axes[0].collections[2].get_segments()

    assert strokes(2) == strokes(-1) == []
    np.testing.assert_allclose(np.mean(strokes(5), axis=(0, 1)), map_layout.lay_out(troubled).places[5])


@pytest.mark.parametrize("spots", [1, 10, 49])
def test_nodes_and_names_on_a_crowded_map_do_not_hide_each_other(troubled, spots):
    x, y = np.random.default_rng(0).random((spots, 2))[np.arange(49) % spots].T
    positions = pa.table({"node": [str(node) for node in range(49)], "x": x, "y": y})
    placed = map_layout.lay_out(replace(troubled, positions=positions))
    assert min(np.hypot(*(a - b)) for a, b in combinations(placed.places, 2)) > 1.5 * placed.radius
    names = map_layout.place_names(placed)
    assert len(names) > (40 if spots == 49 else 10)
    for a, b in combinations(names, 2):
        assert max(abs(a.x - b.x), abs(a.y - b.y)) > 0.7 * map_layout.NAME_SIZE
    for name in names:
        anchor = name.leader[:2] if name.leader else (name.x, name.y)
        nearest = np.linalg.norm(placed.places - anchor, axis=1).argmin()
        assert placed.nodes[nearest] == name.text


def test_figures_draw_into_the_callers_axes_and_show_in_a_notebook(troubled):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert report.plot_network(troubled, ax=left) is report.plot_cost(troubled, ax=right) is figure
    figure.savefig(io.BytesIO(), format="pdf")
    assert report.plot_cost(troubled)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda result: report.plot_accuracy(result, "f1"), "choose from global_accuracy, accuracy"),
        (lambda result: report.plot_network(result, "consensus"), "choose from local, central, exact"),
        (lambda result: report.plot_network(result, period=44), "from 0 to 43"),
        (lambda result: report.plot_tree(result), "not one of streamtree's trees"),
        (lambda result: report.plot_tree(result.trees["exact"][0], 1), "a single tree"),
        (lambda result: report.plot_tree(result.trees["exact"][0], max_depth=-1), "whole number"),
        (lambda result: report.plot_layers(result), "DeepForestClassifier"),
        (lambda result: report.plot_confusion([[1, 2]], "ab"), "square matrix"),
    ],
)
def test_a_mistake_is_named(troubled, draw, message):
    with pytest.raises(InputError, match=message):
        draw(troubled)


def test_a_small_tree_is_drawn_whole(troubled):
    tree = troubled.trees["exact"][0]
    labels = texts(report.plot_tree(tree))
    assert sum(label.endswith("%)") for label in labels) == tree.n_leaves > 1
    assert sum("≤" in label for label in labels) == tree.n_branches


def test_a_large_tree_is_cut_and_accounts_for_every_leaf():
    rng = np.random.default_rng(0)
    forest = RandomForestClassifier(1, random_state=0).fit(rng.random((600, 3)), rng.integers(3, size=600))
    *labels, cut, _, _ = texts(report.plot_tree(forest))
    shown = sum(label.endswith("%)") for label in labels)
    hidden = sum(int(label.split()[0]) for label in labels if label.endswith("leaves"))
    assert hidden > 0
    assert f"{shown} of its {shown + hidden} leaves" in cut


def test_an_untrained_tree_says_so():
    assert texts(report.plot_tree(HoeffdingTreeClassifier())) == [
        "no rows yet",
        "A round leaf predicts its commonest class for every row.",
    ]


def test_a_stream_with_many_windows_is_thinned_without_changing_its_mean():
    table = evaluate(HoeffdingTreeClassifier(), "sea", rows=3000, window=2)
    rows, scores = report.plot_evaluation(table).axes[0].lines[2].get_data()
    assert len(rows) == 600
    assert np.average(scores, weights=np.diff(rows, prepend=0)) == pytest.approx(
        table["accuracy"][-1].as_py(), abs=0.001
    )
    assert report.plot_growth(table).axes[0].lines[0].get_ydata()[-1] == table["leaves"][-1].as_py()


def test_a_confusion_matrix_pools_its_rarest_classes_and_loses_no_row():
    figure = report.plot_confusion(np.diag(np.arange(1, 41)), range(40))
    assert [tick.get_text() for tick in figure.axes[0].get_yticklabels()] == [
        *map(str, range(11, 40)),
        "11 others",
    ]
    assert sum(map(int, texts(figure))) == 820


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [
        (words.size(0), "0 B"),
        (words.size(999_600), "1 MB"),
        (words.joules(0.0609), "60.9 mJ"),
        (words.shortened("北京气象观测站", 8), "北京气…"),
        (words.shortened("a\nb", 8), "a b"),
        (words.source_name(["/data/a.csv", "b.csv"]), "a.csv and 1 more"),
    ],
)
def test_words(spelled, expected):
    assert spelled == expected


def test_the_map_is_coloured_in_periods_that_the_global_sample_skips():
    result = simulate("sea", rows=24_000, nodes=3, period=200, protocols=["local"])
    assert (series.by_node(result, "local", "sample_rows")[1:120] == 0).any()
    assert np.isfinite(series.recent_node_accuracy(result, "local", "global_accuracy", window=1)[2:]).all()
