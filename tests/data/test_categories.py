"""Which cells are one category, which are missing, and what a model makes of a new spelling."""

import numpy as np
import pytest

from streamtree._errors import InputError
from streamtree.data import ReadOptions, read_table
from streamtree.data.encoding import FeatureEncoder
from streamtree.data.io.tables import load_dataset, load_features
from streamtree.data.sources import load_rows


@pytest.fixture
def save(tmp_path):
    def write(words, name="a.csv"):
        path = tmp_path / name
        path.write_text(
            "x,kind\n" + "".join(f"{at % 3},{word}\n" for at, word in enumerate(words.split() * 4))
        )
        return path

    return write


@pytest.mark.parametrize(
    "words", ["AS NA", "ZA DE FR NA", "APAC EMEA NA", "null long", "null long short", "Europe NA"]
)
def test_a_label_that_may_be_missing_or_a_class_is_refused_with_flags_that_work(save, words):
    path = save(words)
    mark = "NA" if "NA" in words else "null"
    for load in (load_rows, load_dataset):
        with pytest.raises(InputError, match=f"--nominal kind if it is a class, or --missing {mark}"):
            load(path)
    assert load_rows(path, options=ReadOptions(nominal=("kind",))).schema.classes == tuple(words.split())
    assert mark not in load_rows(path, options=ReadOptions(missing=(mark,))).schema.classes


def test_the_doubt_is_raised_across_files(save):
    with pytest.raises(InputError, match="'NA' may be a class"):
        load_rows([save("NA"), save("EU", "b.csv")])


@pytest.mark.parametrize("words", ["Yes No NA", "NO NA", "YES NO NULL", "NE SW NA", "Good Poor NA", "0 1 NA"])
def test_a_mark_unlike_the_other_values_is_missing(save, words):
    assert len(load_rows(save(words))) == 4 * (len(words.split()) - 1)
    assert read_table(save(words))["kind"].null_count == 4


@pytest.mark.parametrize("words", ["AS NA", "APAC EMEA NA", "null long"])
def test_such_a_word_is_a_category_of_a_feature_and_the_name_of_a_node(save, words):
    train = load_dataset(save(words), label="x")
    assert train.X["kind"].to_pylist() == words.split() * 4
    assert load_dataset(save(words), like=train).X == train.X
    assert load_rows(save(words), node="kind", lags=1, horizon=1).node_names == tuple(words.split())


def test_words_in_another_case_are_one_value_unless_nominal(save):
    path = save("WET wet dry wet Dry. dry")
    assert load_rows(path).schema.classes == ("wet", "dry")
    assert load_rows(path, node="kind", horizon=1).node_names == ("wet", "dry")
    assert len(load_rows(path, options=ReadOptions(nominal=("kind",))).schema.classes) == 4


def test_short_codes_in_another_case_are_not_merged(save):
    assert read_table(save("AA Aa aa"))["kind"].unique().to_pylist() == ["AA", "Aa", "aa"]
    with pytest.raises(InputError, match=r"whether 'y' and 'Y' are one class.*--nominal kind"):
        load_rows(save("Y N y"))
    letters = " ".join("abcdefghijklmnopqrstuvwxyz")
    assert len(load_rows(save(f"{letters} {letters.upper()}")).schema.classes) == 52


def test_a_model_matches_a_category_in_any_case_unless_it_knows_several():
    encoder = FeatureEncoder()
    encoder.learn({"wind": ["E", "W", "1.1", "mW", "MW"]})
    cells = ["e", "W.", "east", "1.10", "mw", "MW"]
    assert encoder.transform({"wind": cells})[:, 0].tolist() == [0, 1, -1, -1, -1, 4]
    encoder.learn({"wind": ["EAST"]})
    assert encoder.transform({"wind": np.array(["east"])}).tolist() == [[5]]


def test_unseen_categories_are_counted_and_named(save, caplog):
    load_features(save("e W east east up"), ["x", "kind"], [None, ["E", "W"]])
    assert caplog.messages[-1].startswith("column 'kind': 12 of 20 rows have values that the model does not")
    assert "know: 'east', 'up' (it knows 'E', 'W')" in caplog.messages[-1]
