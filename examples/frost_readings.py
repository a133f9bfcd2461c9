"""Make up the data of the guide's study: readings.csv and sites.csv, in the current folder.

Twenty sensors stand on a slope, whose foot is cold and whose top is mild.
Each reads the air once an hour for 120 days, but the last is put up only on day 60.
Frost forms when the ground is below freezing, and the ground is colder than the air on calm, dry nights.
"""

import numpy as np
import pyarrow as pa
from pyarrow import csv

SITES = 20
HOURS = 120 * 24

random = np.random.default_rng(0)
names = [f"s{number}" for number in range(1, SITES + 1)]
row, column = np.divmod(np.arange(SITES), 5)
x = 80 * column + random.uniform(-15, 15, SITES)
y = 80 * row + random.uniform(-15, 15, SITES)
csv.write_csv(pa.table({"site": names, "x": x.round(), "y": y.round()}), "sites.csv")

shape = (HOURS, SITES)
temperature = random.normal(y / 20 - 3, 2.5, shape)
humidity = random.uniform(40, 100, shape)
wind = random.gamma(2, 1.5, shape)
cooling = np.where(wind < 2.5, (110 - humidity) / 8, 0)
ground = random.normal(temperature - cooling, 0.5)
readings = {
    "time": np.repeat(np.datetime64("2025-11-01T00:00:00") + 3600 * np.arange(HOURS), SITES),
    "site": names * HOURS,
    "temperature": temperature.ravel().round(1),
    "humidity": humidity.ravel().round(),
    "wind": wind.ravel().round(1),
    "ground": np.where(ground.ravel() < 0, "frost", "clear"),
}
is_up = np.ones(shape, bool)
is_up[: HOURS // 2, -1] = False
csv.write_csv(pa.table(readings).filter(is_up.ravel()), "readings.csv")
print(
    f"Wrote {is_up.sum():,} readings of {SITES} sites, {(ground[is_up] < 0).mean():.0%} of them with frost."
)
