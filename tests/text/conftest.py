import numpy as np
import pytest

SUBJECTS = {
    "sea": "whale wave harbour sailor anchor tide storm reef 海洋 轮船",
    "food": "bread oven butter soup onion pepper dough honey 米饭 厨房",
    "sky": "comet orbit planet telescope eclipse galaxy lunar nebula 星星 火箭",
}
FILLER = "the old day of people small went long thing house and found"


@pytest.fixture(scope="session")
def make_texts():
    """Texts of three subjects, in which a third of the words tell the subject."""

    def make(count, seed=0):
        rng = np.random.default_rng(seed)
        labels = [list(SUBJECTS)[number % 3] for number in range(count)]
        words = [
            [*rng.choice(SUBJECTS[label].split(), 5), *rng.choice(FILLER.split(), 10)] for label in labels
        ]
        return [" ".join(rng.permutation(text)) for text in words], labels

    return make


@pytest.fixture(scope="session")
def vectors():
    """Words of one subject lie near one axis, and the others near a fourth."""
    rng = np.random.default_rng(0)
    groups = enumerate([*SUBJECTS.values(), FILLER])
    return {word: np.eye(6)[axis] + rng.normal(0, 0.1, 6) for axis, words in groups for word in words.split()}
