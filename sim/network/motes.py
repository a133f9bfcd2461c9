"""Test the C node at length: under random faults, and with damaged payloads under the sanitizers."""

from pathlib import Path

from sim.harness import Table, print_parts
from sim.network.check_faults import failure_of
from sim.tasks import settings_of
from tests.fuzzing import fuzz

_SEEDS = 500
# The seeds take these in turn. The small memories fill up, so leaves rest and snapshots take several pages.
_MEMORIES = (("sea", "8k"), ("agrawal", "24k"), ("friedman", "32k"), ("agrawal", "64k"))
_PAYLOADS_A_TASK = 2_000_000
# Between them they have categories, gaps, many classes, rare classes, and numbers to predict.
_FUZZED = (
    ("agrawal", "24k"),
    ("led", "64k"),
    ("friedman", "32k"),
    ("bed_exit", "16k"),
    ("India, AQI", "48k"),
)


def faults(data: Path) -> Table:
    """Count the fault seeds that pass with motes. A failure is printed with its cause."""
    yield "stream", "memory", "seeds", "passed"
    for first, (source, ram) in enumerate(_MEMORIES):
        seeds = range(first, _SEEDS, len(_MEMORIES))
        failures = [failure_of(12, {"source": source, "motes": ram}, seed) for seed in seeds]
        yield source, ram, len(seeds), "; ".join([str(failures.count(None)), *filter(None, failures)])


def fuzzing(data: Path) -> Table:
    """Feed motes ten million payloads. A crash, or a report of a sanitizer, ends the part with an error."""
    yield "task", "memory", "payloads", "with a valid checksum", "accepted", "changed the tree's version"
    for task, ram in _FUZZED:
        settings = settings_of(data, task)
        # The rows are dealt to the fuzzer's own ring of nodes, so their places and times are left out.
        drop = [
            *settings.get("drop", ()),
            *filter(None, [settings.pop("node", None), settings.pop("time", None)]),
        ]
        outcome = fuzz(_PAYLOADS_A_TASK, **settings | {"motes": ram, "drop": drop, "period": 150})
        yield task, ram, *(f"{count:,}" for count in outcome)


if __name__ == "__main__":
    print_parts(__doc__, faults, fuzzing)
