import json
import pickle
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper, save_model
from sklearn.base import clone
from typer import Typer
from typer.testing import CliRunner

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.cli.commands import predict as predict_command
from streamtree.cli.commands import text as text_command
from streamtree.text import TextForestClassifier
from streamtree.text.encoders.encoder import Encoder

SEA = ["whale", "harbour", "anchor", "tide", "reef", "mast"]
FOOD = ["bread", "oven", "butter", "soup", "dough", "honey"]
TOKENS = ["[UNK]", "[CLS]", "[SEP]", *SEA, *FOOD]
# The words of one subject lie near one axis. The last two of each are in no training text.
TABLE = np.eye(6, dtype=np.float32)[[2, 3, 3] + [0] * 6 + [1] * 6]
TABLE += np.random.default_rng(0).normal(0, 0.1, TABLE.shape)
TEXTS = [f"{words[first]} {words[first - 1]}" for words in (SEA[:4], FOOD[:4]) for first in range(4)]
LABELS = ["sea"] * 4 + ["food"] * 4
UNSEEN = ["reef mast", "dough honey"]


class Lookup:
    """An encoder that averages its words' rows of a table."""

    def __init__(self, table=TABLE):
        self.table = table

    def encode(self, texts):
        return [self.table[[TOKENS.index(w) if w in TOKENS else 0 for w in t.split()]].mean(0) for t in texts]


class Returning:
    def __init__(self, encode):
        self.encode = encode


def write_encoder(folder, table=TABLE, length=6, files=None):
    """Write a model whose graph looks each token up in a table."""
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["batch", "tokens", 6])
    node = helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])
    graph = helper.make_graph([node], "tiny", inputs, [output], [numpy_helper.from_array(table, "table")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    save_model(model, folder / "model.onnx")
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": length and {"max_length": length, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": vocabulary},
    }
    for name, content in ({"tokenizer.json": tokenizer} | (files or {})).items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_encoder(tmp_path / "tiny")


def fitted(encoder, texts=TEXTS, labels=LABELS, **more):
    return TextForestClassifier(encoder=encoder, n_estimators=5, random_state=0, **more).fit(texts, labels)


def window(*words):
    return TABLE[[1, *map(TOKENS.index, words), 2]]


def assert_embeds(folder, text, expected):
    assert np.allclose(Encoder.open(folder).embed([text])[0], expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize("step", [1, 2, 4])
def test_words_that_were_not_taught_are_known_from_even_one_text_a_class(step, folder):
    few = TEXTS[::step], LABELS[::step]
    assert len(set(fitted(None, *few).predict(UNSEEN))) == 1
    for encoder in (folder, str(folder), Lookup()):
        assert fitted(encoder, *few).predict(UNSEEN).tolist() == ["sea", "food"]


def test_a_useless_encoder_gets_little_weight(make_texts):
    noise = Returning(lambda texts: [np.random.default_rng(list(t.encode())).normal(size=16) for t in texts])
    model = fitted(noise, *make_texts(60))
    assert model.score(*make_texts(90, seed=1)) > 0.95
    explanations = [model.explain(text) for text in make_texts(5, seed=1)[0]]
    assert all(abs(one.encoder) < sum(shift for _, shift in one.words) / 2 for one in explanations)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda tokens: np.append(tokens.max(0), tokens.mean(0)),
        ),
    ],
)
def test_pooling_follows_the_models_files(pooling, pool, tmp_path):
    write_encoder(tmp_path, files={"1_Pooling/config.json": pooling})
    assert_embeds(tmp_path, "whale soup", pool(window("whale", "soup")))


@pytest.mark.parametrize(
    ("length", "files"),
    [
        (4, {}),
        (100, {"sentence_bert_config.json": {"max_seq_length": 4}}),
        (None, {"tokenizer_config.json": {"model_max_length": 4}}),
        (
            None,
            {
                "tokenizer_config.json": {"model_max_length": 1e30},
                "config.json": {"max_position_embeddings": 4},
            },
        ),
    ],
)
def test_a_long_text_is_read_in_windows_of_the_models_length(length, files, tmp_path):
    write_encoder(tmp_path, length=length, files=files)
    assert_embeds(
        tmp_path, "whale tide oven soup", window("whale", "tide").mean(0) + window("oven", "soup").mean(0)
    )


def test_a_very_long_text_is_sampled_up_to_its_end(folder):
    expected = 7 * window(*["whale"] * 4).mean(0) + window(*["soup"] * 4).mean(0)
    assert_embeds(folder, "whale " * 4000 + "soup " * 4, expected)


def test_a_texts_probabilities_depend_on_no_other_text(folder):
    model = fitted(folder, n_jobs=2)
    prose = st.lists(st.sampled_from([*TOKENS, "\ud800", "的"]), max_size=12).map(" ".join)

    @settings(max_examples=20, deadline=None, derandomize=True)
    @given(st.lists(prose | st.none() | st.lists(st.sampled_from(SEA)), min_size=1, max_size=4))
    def check(texts):
        assert np.allclose(model.predict_proba(texts), [model.predict_proba([one])[0] for one in texts])

    check()
    assert model.predict_proba(["", None, " \n"]).tolist() == [[0.5, 0.5]] * 3


@pytest.mark.parametrize("texts", [["", None], ["whale", "whale"], ["whale", ""]])
def test_texts_that_tell_nothing_give_finite_probabilities(texts):
    assert np.isfinite(fitted(Lookup(), texts, [0, 1]).predict_proba(UNSEEN)).all()


def test_an_explanation_names_words_and_the_encoders_part():
    model = fitted(Lookup())
    known = model.explain("whale reef")
    assert [word for word, _ in known.words] == ["whale"] and known.encoder > 0
    assert known.rest == pytest.approx(known.encoder, abs=1e-6)
    assert re.search(r"\+[\d.]+  \(the encoder\)$", str(known))
    for text in ("reef", "the"):
        unknown = model.explain(text)
        assert not unknown.words and unknown.prior + unknown.encoder == pytest.approx(unknown.probability)
    assert model.explain("").encoder == 0
    assert fitted(None).explain("whale").encoder is None


def test_a_saved_model_finds_its_folder_or_says_what_to_do(folder, tmp_path):
    model = fitted(folder)
    expected = model.predict_proba(UNSEEN)
    path = tmp_path / "model"
    save(model, path)
    for copy in (load(path), pickle.loads(pickle.dumps(model)), clone(load(path)).fit(TEXTS, LABELS)):
        assert np.array_equal(copy.predict_proba(UNSEEN), expected)

    moved = shutil.move(folder, tmp_path / "moved")
    with pytest.raises(InputError, match=r"tiny \(digest \w{12}\).* neither a folder.*set_params"):
        load(path).predict(UNSEEN)
    write_encoder(folder, TABLE[::-1])
    with pytest.raises(InputError, match="are different"):
        load(path).predict(UNSEEN)
    save(load(path).set_params(encoder=moved), path)
    assert np.array_equal(load(path).predict_proba(UNSEEN), expected)


def test_a_saved_model_asks_for_its_object_and_refuses_another(tmp_path):
    model = fitted(Lookup())
    save(model, tmp_path / "model")
    save(load(tmp_path / "model"), tmp_path / "model")
    loaded = load(tmp_path / "model")
    with pytest.raises(InputError, match=r"Lookup.*absent.*set_params"):
        loaded.predict(UNSEEN)
    with pytest.raises(InputError, match="set_params"):
        clone(loaded).fit(TEXTS, LABELS)
    for other in (TABLE[::-1], TABLE[:, :3]):
        with pytest.raises(InputError, match="different vectors"):
            loaded.set_params(encoder=Lookup(other)).predict(UNSEEN)
    loaded.set_params(encoder=Lookup())
    assert np.array_equal(loaded.predict_proba(UNSEEN), model.predict_proba(UNSEEN))


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (3, "must be a name"),
        ("./no/such/folder", "neither a folder"),
        (Returning(lambda texts: np.ones((1, 4))), r"shape \(1, 4\)"),
        (Returning(lambda texts: [[np.nan]] * len(texts)), "NaN"),
        (Returning(lambda texts: texts), "one vector of finite numbers"),
    ],
)
def test_a_bad_encoder_is_refused(encoder, message):
    with pytest.raises(InputError, match=message):
        fitted(encoder)


def test_a_bad_folder_or_preset_is_refused(folder):
    with pytest.raises(InputError, match="preset auto"):
        fitted(folder, preset="tf-rf")
    (folder / "model.onnx").write_text("a download that broke off")
    with pytest.raises(InputError, match="not a usable encoder"):
        fitted(folder)
    (folder / "model.onnx").unlink()
    with pytest.raises(InputError, match="Choose an ONNX export"):
        fitted(folder)


def test_encoding_shows_progress_on_a_terminal(monkeypatch, capsys):
    model = fitted(Lookup())
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    model.predict(UNSEEN)
    assert not capsys.readouterr().err
    model.predict([f"whale {number}" for number in range(300)])
    assert "Encoding texts" in capsys.readouterr().err


def test_the_commands_take_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{text},{label}\n" for text, label in zip(TEXTS, LABELS, strict=True)]
    (tmp_path / "books.csv").write_text("".join(["text,label\n", *rows]))
    app = Typer()
    app.command()(text_command.command)
    arguments = ["books.csv", "--encoder", "tiny", "--explain", "reef", "--save", "m.model", "--json"]
    found = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert found["encoder"] == str(folder) and found["explanations"][0]["encoder"] > 0
    monkeypatch.chdir(folder)
    assert load(tmp_path / "m.model").predict(UNSEEN).tolist() == ["sea", "food"]

    monkeypatch.chdir(tmp_path)
    folder.rename("moved")
    app = Typer()
    app.command()(predict_command.command)
    arguments = ["m.model", "books.csv", "--encoder", "moved", "--json"]
    found = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert found["predictions"] == LABELS


@pytest.mark.hub
def test_a_real_encoder_is_fetched_by_name(tmp_path):
    save(fitted("Xenova/all-MiniLM-L6-v2"), tmp_path / "model")
    texts = ["Dolphins swim beside a ship", "Pasta with tomato sauce"]
    assert load(tmp_path / "model").predict(texts).tolist() == ["sea", "food"]
