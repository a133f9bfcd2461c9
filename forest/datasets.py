"""The benchmark sets, each with its fixed split. No data is part of this repository.

`load` takes a folder with one sub-folder for each set, holding the gzipped files named below.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file


class Split(NamedTuple):
    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray

    def validation(self) -> "Split":
        """Return a split of the training rows alone, for tuning."""
        return _cut(self.X_train, self.y_train, _every_fourth(self.y_train))


def load(name: str, folder: str | Path, frames: bool = False) -> Split:
    """Return a set as float32 matrices with one-hot categories and NaN for gaps, or else as frames."""
    X, y, is_test = _READERS[name](Path(folder) / name)
    if isinstance(X, pd.DataFrame) and not frames:
        X = pd.get_dummies(X).to_numpy(np.float32)
    return _cut(X, np.asarray(y), is_test)


def _cut(X: Any, y: np.ndarray, is_test: np.ndarray) -> Split:
    return Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def _every_fourth(rows: Any) -> np.ndarray:
    return np.arange(len(rows)) % 4 == 3


def _joined(train: Path, test: Path, **options: Any) -> tuple[pd.DataFrame, np.ndarray]:
    parts = [pd.read_csv(path, header=None, **options) for path in (train, test)]
    return pd.concat(parts, ignore_index=True), np.repeat([False, True], [len(part) for part in parts])


def _letter(folder: Path) -> tuple:
    table = pd.read_csv(folder / "letter-recognition.data.gz")
    return table, table.pop("letter"), np.arange(len(table)) >= 16_000


def _adult(folder: Path) -> tuple:
    files = folder / "adult-train.csv.gz", folder / "adult-test.csv.gz"
    table, is_test = _joined(*files, skipinitialspace=True, na_values="?")
    return table, table.pop(14).str.rstrip("."), is_test


def _yeast(folder: Path) -> tuple:
    table = pd.read_csv(folder / "yeast.data.gz", sep=r"\s+", header=None).drop(columns=0)
    return table, table.pop(9), _every_fourth(table)


def _aps_scania(folder: Path) -> tuple:
    table = pd.read_csv(folder / "aps_sample.csv.gz", na_values="na")
    return table, table.pop("class"), _every_fourth(table)


def _mnist_5k(folder: Path) -> tuple:
    table = pd.read_csv(folder / "mnist_5k.csv.gz", header=None)
    return table, table.pop(784), _every_fourth(table)


def _susy(folder: Path) -> tuple:
    table, is_test = _joined(folder / "susy_10Kn_train.csv.gz", folder / "susy_10Kn_test.csv.gz")
    labels, _ = _joined(folder / "susy_10Kn_train_label.csv.gz", folder / "susy_10Kn_test_label.csv.gz")
    return table, labels[0], is_test


def _ucr_gunpoint(folder: Path) -> tuple:
    table, is_test = _joined(folder / "GunPoint_TRAIN.txt.gz", folder / "GunPoint_TEST.txt.gz", sep=r"\s+")
    return table, table.pop(0).astype(int), is_test


def _farm_ads(folder: Path) -> tuple:
    X, y = load_svmlight_file(folder / "farm-ads-vect.svm.gz", dtype=np.float32)
    # scikit-learn's trees take only 32-bit indices.
    X.indices = X.indices.astype(np.int32)
    X.indptr = X.indptr.astype(np.int32)
    return X, y.astype(int), _every_fourth(y)


# Each gives the rows, their labels, and a mask of the test rows.
_READERS: dict[str, Callable[[Path], tuple]] = {
    "letter": _letter,
    "adult": _adult,
    "yeast": _yeast,
    "aps_scania": _aps_scania,
    "mnist_5k": _mnist_5k,
    "susy": _susy,
    "ucr_gunpoint": _ucr_gunpoint,
    "farm_ads": _farm_ads,
}
NAMES = tuple(_READERS)
