"""From a file of readings and a map of the sensors to a report. The readings here are made up."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamtree.report import recommend, write_report
from streamtree.sim import simulate

Path("sites.csv").write_text(
    "site,x,y\nbarn,0,0\norchard,80,10\npond,150,40\nridge,170,120\nvineyard,90,90\n"
)

random, hours = np.random.default_rng(0), 24 * 200
sites = ["barn", "orchard", "pond", "ridge", "vineyard"]
temperature = random.normal(np.tile([9, 4, 2, -1, 5], hours), 4).round(1)
humidity = random.uniform(40, 100, len(temperature)).round()
readings = {
    "time": np.repeat(np.datetime64("2025-10-01T00:00:00") + 3600 * np.arange(hours), len(sites)),
    "site": sites * hours,
    "temperature": temperature,
    "humidity": humidity,
    "frost": (random.normal(temperature, 1) < 1) & (humidity > 70),
}
csv.write_csv(pa.table(readings), "readings.csv")

result = simulate(
    "readings.csv",
    label="frost",
    node="site",
    time="time",
    period="1d",
    topology="sites.csv",
    radio_range=100,
    radio={"loss": 0.3, "loss_by_distance": True},
    faults=[{"kind": "crash", "nodes": ["orchard"], "at": 60, "until": 75}],
)
print(recommend(result))
print(result.trees["exact"]["ridge"].to_rules(max_depth=2))
write_report(result, "frost.html")
