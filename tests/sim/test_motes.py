import ctypes
import io
import pickle
import re
import zlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.export.mote_memory import plan_memory
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.node import fingerprint, replica_of
from streamtree.report.pages.simulation import simulation_page
from streamtree.sim import simulate, worker
from streamtree.sim.motes import build
from streamtree.sim.motes.node import MoteNode
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from tests.fault_checks.seeds import check_seed
from tests.fuzzing import fuzz

needs_compiler = pytest.mark.skipif(build.find_compiler() is None, reason="motes need a C compiler")

# All tests share one build. Its memory is so small that a snapshot takes several pages.
MOTES = {"motes": "10k", "tree": {"grace_period": 50, "delta": 1e-3, "tau": 0.1}}
RING = MOTES | {"rows": 6000, "period": 150, "nodes": 6, "topology": "ring", "sink": 0, "personal": False}


def play(kind=ExactNode, **settings):
    return Run(build_world(make_scenario(RING | settings)), kind).play()


@needs_compiler
def test_motes_learn_as_python_nodes_do_and_rivals_stay_python():
    settings = RING | {"protocols": ["local", "exact"], "radio": "802.15.4", "listening": "always", "jobs": 1}
    result = simulate("sea", **settings)
    local, motes = result.summary.to_pylist()
    python_local, python = simulate("sea", **settings | {"motes": None}).summary.to_pylist()
    assert local == python_local
    assert motes["accuracy"] == pytest.approx(python["accuracy"], abs=0.01)
    assert motes["distinct_trees"] == 1 < motes["leaves"]
    assert motes["bytes"] < 1.25 * python["bytes"]

    parts = ("sending_j", "receiving_j", "overhearing_j", "listening_j", "sleep_j", "processor_j")
    assert motes["energy_j"] == pytest.approx(sum(motes[part] for part in parts), rel=1e-12)
    assert (result.nodes["processor_j"].to_numpy() > 0).tolist() == [False] * 7 + [True] * 5
    assert result.trees["exact"][3].n_leaves == result.trees["exact"][0].n_leaves
    assert "exact on 10k motes" in simulation_page(result)


@needs_compiler
def test_motes_learn_from_late_labels_and_predict_without_any():
    result = simulate("sea", **RING, protocols=["exact"], label_delay=20, labelled_nodes=[1, 2, 3])
    assert result.summary["unlabelled_accuracy"][0].as_py() > 0.8


@needs_compiler
@pytest.mark.parametrize("seed", [2, 3, 5, 7, 8, 9])
def test_a_fault_seed_passes_with_motes(seed):
    check_seed(seed, most_nodes=9, **MOTES)


@needs_compiler
def test_without_the_gateway_motes_predict_and_fall_silent():
    run = play(faults=[{"kind": "crash", "nodes": [0], "at": 20}], settle_periods=200)
    late = (run.world.row_periods >= 30) & run.observed
    assert (run.predicted[late] == run.world.rows.y[late]).mean() > 0.8
    assert len(set(run.tree_ids[20:, 1:].ravel())) == 1
    assert (run.sent_bytes[-1] - run.sent_bytes[-100]).max() < 1000


@needs_compiler
@pytest.mark.parametrize("blank", [0, 1, 3], ids=["the gateway", "its neighbour", "a far mote"])
def test_a_blank_node_fetches_the_tree_in_pages(blank):
    run = play(faults=[{"kind": "crash", "nodes": [blank], "at": 45, "until": 46}])
    room = plan_memory(run.world.deployment, 10 * 1024, 2).room
    assert len(replica_of(run.network.nodes[0]).snapshot().state) > room.message_bytes
    assert run.tree_ids[47:, blank].tolist() == [run.tree_ids[44, blank]] * 13


class DeafToRoom(ExactNode):
    def _hear_answer(self, sender, answer):
        super()._hear_answer(sender, replace(answer, room=None))


@needs_compiler
def test_motes_that_join_a_larger_tree_get_it_pruned_or_ask_ever_less_often():
    late = {
        "nodes": 3,
        "rows": 90_000,
        "period": 9000,
        "faults": [{"kind": "join", "nodes": [1, 2], "at": 8}],
    }
    run = play(**late)
    assert run.leaves[7, 0] > run.leaves[-1, 0] > 1
    assert len(set(run.tree_ids[-1])) == 1

    run = play(DeafToRoom, **late, settle_periods=400)
    n_refused = replica_of(run.network.nodes[1]).facts().payloads_dropped
    assert 0 < n_refused < 15  # and not one for each of the 50 heartbeats


class Wordy(ExactNode):
    def _answer(self, collection, asker, totals):
        super()._answer(collection, asker, totals + bytes(1000))


@needs_compiler
@pytest.mark.parametrize(
    "radio", [{}, {"radio": {"loss": 0.3, "max_tries": 3}}], ids=["whole", "in segments"]
)
def test_a_python_childs_answer_that_is_too_long_for_a_mote_stalls_no_poll(radio):
    world = build_world(make_scenario(RING | {"nodes": 3, "topology": "line"} | radio))
    run = Run(
        world, Wordy, mote_kind=lambda s, motes: MoteNode(s, motes) if s.index == 1 else Wordy(s)
    ).play()
    mote = replica_of(run.network.nodes[1]).facts()
    assert mote.payloads_dropped > 0
    assert mote.revision > 8  # a poll that waits for the child takes 14 of the 40 periods
    assert len(set(run.tree_ids[-1])) == 1


@needs_compiler
def test_python_and_c_take_the_manuals_examples_and_write_the_same_bytes():
    kinds = set()

    class Strict(ExactNode):
        def receive(self, sender, payload):
            message = self.courier._envelope.open(payload)
            assert self.courier._envelope.seal(message) == payload
            kinds.add(type(message).__name__)
            super().receive(sender, payload)

    faults = [{"kind": "crash", "nodes": [0], "at": 20, "until": 22}]
    run = play(Strict, radio={"loss": 0.3, "max_tries": 3}, faults=faults)
    assert kinds >= {"Announce", "Answer", "Beacon", "Segment", "Snapshot"}

    manual = (Path(__file__).parents[2] / "docs/reference/messages.md").read_text(encoding="utf-8")
    examples = [bytes.fromhex(text) for text in re.findall(r"\] \| `(\w+)` \|", manual)]
    python, mote = Strict(run.network.nodes[2].setup), MoteNode(run.network.nodes[2].setup, run.motes)
    for message in examples:
        payload = message + zlib.crc32(message, fingerprint(ExactNode, run.world.deployment)).to_bytes(4)
        python.receive(1, payload)
        mote.receive(1, payload)
    assert (len(examples), python.payloads_dropped, replica_of(mote).facts().payloads_dropped) == (11, 0, 0)


@needs_compiler
def test_a_torn_or_foreign_state_is_refused():
    run = play(rows=1500)
    library, mote = run.motes.library, run.network.nodes[2]
    saved = ctypes.string_at(library.st_node_save(mote._memory), library.host_saved_bytes())

    def restored(state, setup=mote.setup):
        fresh = MoteNode(setup, run.motes)
        is_taken = library.st_node_restore(fresh._memory, state, len(state))
        return is_taken, replica_of(fresh).version.revision, replica_of(fresh).own_rows()

    assert restored(saved) == (True, replica_of(mote).version.revision, replica_of(mote).own_rows())
    half = len(saved) // 2
    for bad in (saved[:-1], saved[:half] + b"\xff" * (len(saved) - half), bytes(len(saved))):
        assert restored(bad) == (False, 0, {0: 0})
    assert restored(saved, run.network.nodes[3].setup) == (False, 0, {0: 0})


@needs_compiler
def test_a_motes_tree_comes_back_from_a_worker():
    model, pipe = replica_of(play(rows=1500).network.nodes[2]), io.BytesIO()
    worker.send(model, pipe)
    assert pickle.loads(pipe.getvalue()).structure() == model.structure()


@needs_compiler
def test_fuzzed_payloads_crash_nothing():
    outcome = fuzz(30_000, optimisation="-O0", source="agrawal", motes="24k", rows=3000, period=75)
    assert outcome.payloads == 30_000
    assert outcome.changed_the_model > 100  # so the mutants reach the deepest code


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"motes": "lots"}, "not a size of memory"),
        ({"protocols": ["central"]}, "needs --protocol exact"),
        pytest.param({"motes": "1k"}, "needs at least", marks=needs_compiler),
        pytest.param({"adaptive": True}, "adaptive", marks=needs_compiler),
    ],
)
def test_what_motes_cannot_do_is_refused_before_any_protocol_runs(settings, cause):
    with pytest.raises(InputError, match=cause):
        simulate("sea", **RING | settings, progress=lambda *_: pytest.fail("a protocol ran"))


def test_without_a_compiler_it_says_so(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(InputError, match="needs a C compiler"):
        simulate("sea", **RING)


@needs_compiler
def test_builds_are_cached_by_content_in_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(build.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    cache = tmp_path / "streamtree" / "motes"

    def answer(number):
        return build.load_library({"a.c": f"int answer(void) {{ return {number}; }}"}).answer()

    assert [answer(1), answer(2), answer(1)] == [1, 2, 1]
    assert len(list(cache.glob("*.so"))) == 2
    cache.chmod(0o777)
    assert answer(3) == 3
    assert len(list(cache.glob("*.so"))) == 2
