"""The exported C beside its model, and on a Cortex-M4: python -m sim.systems.export DATA [PART...]

DATA holds the files that `TABLES` names. `agreement` needs cc with sanitizers, and `size` needs Debian's
gcc-arm-none-eabi and libnewlib-arm-none-eabi, and in the working folder the stations.model that
docs/benchmarks/systems.md makes.
"""

import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import streamtree
from sim.harness import Table, print_parts
from streamtree.data.rows import Rows, Schema
from streamtree.data.sources import load_rows
from streamtree.export.header import CODE_BYTES, c_header
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier
from streamtree.tree.frozen import freeze

RAIN = {"label": "RainTomorrow", "time": "Date", "drop": ["RISK_MM"]}
INDIA = {"node": "City", "time": "Date"}
TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "rain": ("rain_australia/weatherAUS.csv.gz", RAIN),
    "elec2": ("elec2/elec.csv.gz", {"label": "class"}),
    "NOAA": ("noaa_weather/weather.csv.gz", {"label": "target"}),
    "WISDM": ("wisdm/by_wearer.csv.gz", {"label": "class", "node": "user", "time": "seconds"}),
    "India": ("india_air/tomorrow.csv.gz", INDIA | {"label": "BucketTomorrow", "drop": ["AQITomorrow"]}),
    "anomalies": ("wsn_anomalies/multihop.csv.gz", {"label": "label", "node": "mote_id", "time": "reading"}),
    "letter": ("letter/letter-recognition.data.gz", {"label": "letter"}),
    "adult": ("adult/adult-train.csv.gz", {}),
    "yeast": ("yeast/yeast.data.gz", {"drop": ["1"]}),
    "APS": ("aps_scania/aps_sample.csv.gz", {"label": "class"}),
    "MNIST": ("mnist_5k/mnist_5k.csv.gz", {}),
}
NUMBER_TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "India, AQI": ("india_air/tomorrow.csv.gz", INDIA | {"label": "AQITomorrow", "drop": ["BucketTomorrow"]}),
    "rain, MaxTemp in a day, 2 lags": (
        "rain_australia/weatherAUS.csv.gz",
        RAIN | {"label": "MaxTemp", "node": "Location", "horizon": "1d", "lags": 2},
    ),
}
STREAMS = ("sea", "agrawal", "hyperplane", "led")
STREAM_ROWS = 40_000
CLASSIFIERS = {
    "tree": streamtree.HoeffdingTreeClassifier,
    "adaptive tree": streamtree.HoeffdingAdaptiveTreeClassifier,
    "stream forest": lambda: streamtree.HoeffdingForestClassifier(seed=0),
    "random forest": lambda: RandomForestClassifier(10, min_samples_leaf=5, random_state=0),
    "extra trees": lambda: ExtraTreesClassifier(10, min_samples_leaf=5, random_state=0),
}
REGRESSORS = {
    "tree": streamtree.HoeffdingTreeRegressor,
    "stream forest": lambda: streamtree.HoeffdingForestRegressor(seed=0),
}
# Two numbers agree within this share of the labels' standard deviation, and two probabilities tie within it.
TOLERANCE = 1e-4

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-Os", "--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections"]
FLOAT_UNITS = {"yes": ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"], "no": ["-mfloat-abi=soft"]}
ON_HOST = """#include <stdio.h>
#include "m.h"
int main(void) {
    %s row[M_N_INPUTS];
    while (fread(row, sizeof row, 1, stdin)) {
        float answer = (float)m_predict(row);
        fwrite(&answer, sizeof answer, 1, stdout);
    }
}
"""
ON_CHIP = """#include "m.h"
float row[M_N_INPUTS];
volatile %s answer;
void _start(void) { answer = m_predict(row); }
"""


def output_of(command: Sequence[Any], folder: Path, given: bytes = b"") -> bytes:
    return subprocess.run(command, cwd=folder, input=given, stdout=subprocess.PIPE, check=True).stdout


def as_frame(rows: Rows) -> pd.DataFrame:
    """Encoded rows with their categories spelled out again, as a user would pass them."""
    columns = {}
    for name, known, values in zip(rows.schema.features, rows.schema.categories, rows.X.T, strict=True):
        codes = None if known is None else np.nan_to_num(values, nan=-1).astype(int)
        columns[name] = values if known is None else pd.Categorical.from_codes(codes, known)
    return pd.DataFrame(columns)


def as_floats(X: pd.DataFrame, schema: Schema) -> np.ndarray:
    """The rows as the header's list of inputs asks for them."""
    columns = []
    for name, known in zip(schema.features, schema.categories, strict=True):
        values = X[name]
        if known is not None:
            values = np.where(values.isna(), np.nan, pd.Index(known).get_indexer(values.astype(object)))
        columns.append(values)
    return np.column_stack(columns)


def fitted(make: Any, rows: Rows) -> Any:
    """A model that has learned three rows of every four."""
    model = make()
    learned = rows[np.flatnonzero(np.arange(len(rows)) % 4 != 3)]
    (getattr(model, "learn_many", None) or model.fit)(as_frame(learned), learned.y)
    return model


def in_c(model: Any, X: pd.DataFrame) -> np.ndarray:
    with TemporaryDirectory() as name:
        folder = Path(name)
        header = c_header(model, "m").text
        real = "double" if "const double *features" in header else "float"
        (folder / "m.h").write_text(header)
        (folder / "main.c").write_text(ON_HOST % real)
        output_of(["cc", *STRICT, *SANITIZERS, "-O1", "main.c", "-o", "main", "-lm"], folder)
        given = (
            as_floats(X, freeze(model).schema)
            .astype(np.float64 if real == "double" else np.float32)
            .tobytes()
        )
        return np.frombuffer(output_of([folder / "main"], folder, given), np.float32)


def differences(model: Any, rows: Rows) -> str:
    """How many rows the C answers otherwise than Python does from float64; with any that are no ties."""
    X = as_frame(rows)
    answers = in_c(model, X)

    def shortfall(at: np.ndarray, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row differs, and whether by more than the tolerance."""
        if rows.schema.regression:
            differs = np.abs(np.asarray(model.predict_many(frame)) - answers[at]) > TOLERANCE * rows.y.std()
            return differs, differs
        shares = np.asarray((getattr(model, "predict_proba_many", None) or model.predict_proba)(frame))
        codes = answers[at].astype(int)
        lead = shares.max(axis=1) - shares[np.arange(len(codes)), codes]
        return codes != shares.argmax(axis=1), lead > TOLERANCE

    differs, is_clear = shortfall(np.arange(len(X)), X)
    # A clear difference is still a tie if a reading is within a float32's step of a threshold.
    unexplained = np.flatnonzero(is_clear)
    for factor in 1 - 2.0**-23, 1 + 2.0**-23:
        for name in X.select_dtypes("float"):
            if len(unexplained):
                nudged = X.iloc[unexplained].copy()
                nudged[name] *= factor
                unexplained = unexplained[shortfall(unexplained, nudged)[1]]
    return f"{differs.sum()}" + (f" ({len(unexplained)} no ties)" if len(unexplained) else "")


def agreement(data: Path) -> Table:
    yield "data", "rows", *CLASSIFIERS
    sources = {name: (data / path, roles) for name, (path, roles) in TABLES.items()}
    sources |= {name: (name, {"rows": STREAM_ROWS}) for name in STREAMS}
    for name, (source, roles) in sources.items():
        rows = load_rows(source, **roles)
        yield (
            name,
            f"{len(rows):,}",
            *(differences(fitted(make, rows), rows) for make in CLASSIFIERS.values()),
        )


def regression(data: Path) -> Table:
    yield "data", "rows", *REGRESSORS
    sources = {name: (data / path, roles) for name, (path, roles) in NUMBER_TABLES.items()}
    for name, (source, roles) in (sources | {"friedman": ("friedman", {"rows": STREAM_ROWS})}).items():
        rows = load_rows(source, regression=True, **roles)
        yield name, f"{len(rows):,}", *(differences(fitted(make, rows), rows) for make in REGRESSORS.values())


def on_chip(model: Any, float_unit: list[str]) -> tuple[str, ...]:
    """The bytes of a linked program that only predicts: tables, code, flash, and RAM with the row."""
    header = c_header(model, "m")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "m.h").write_text(header.text)
        (folder / "main.c").write_text(ON_CHIP % ("float" if freeze(model).schema.regression else "int"))
        flags = [*STRICT, *CORTEX_M4, *float_unit, "-fstack-usage"]
        output_of(["arm-none-eabi-gcc", *flags, "main.c", "-o", "main", "-lm"], folder)
        sizes = output_of(["arm-none-eabi-size", "main"], folder).splitlines()[1]
        text, initialised, zeroed = map(int, sizes.split()[:3])
        # No function calls itself, so all the frames together bound the header's own stack.
        frames = [line for path in folder.glob("*.su") for line in path.read_text().splitlines()]
        stack = sum(int(frame.split("\t")[1]) for frame in frames)
    flash = text + initialised
    assert frames and flash <= header.flash_bytes, f"{flash - header.table_bytes} is past {CODE_BYTES}"
    figures = header.table_bytes, flash - header.table_bytes, flash, initialised + zeroed + stack
    return tuple(f"{figure:,}" for figure in figures)


def size(data: Path) -> Table:
    yield "model", "float unit", "tables", "code", "flash", "RAM"
    stations = streamtree.load("stations.model")
    rain_file = data / TABLES["rain"][0]
    rain = load_rows(rain_file, **RAIN)
    path, roles = NUMBER_TABLES["India, AQI"]
    india = load_rows(data / path, regression=True, **roles)
    models = {
        f"the stations' tree, {stations.n_leaves} leaves": stations,
        "stream forest on rain": fitted(CLASSIFIERS["stream forest"], rain),
        "random forest on rain, 10 trees of depth 8": fitted(
            lambda: RandomForestClassifier(10, max_depth=8, random_state=0), rain
        ),
        "regression tree on India": fitted(REGRESSORS["tree"], india),
    }
    for name, model in models.items():
        for has_unit, flags in FLOAT_UNITS.items():
            yield name, has_unit, *on_chip(model, flags)
    rows = load_rows(rain_file, node="Location", **RAIN)
    print(f"\nThe stations' tree differs from its C on {differences(stations, rows)} of {len(rows):,} rows.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print_parts(__doc__, agreement, regression, size)
