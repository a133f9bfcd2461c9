"""The only generated files of a mote: `st_config.h` and `st_config.c`, for one deployment and memory."""

import zlib
from importlib.resources import files

import numpy as np

from streamtree.data.series.present import FULL_TRUST_ROWS, PresentValue
from streamtree.export.header import templates
from streamtree.export.literals import float_literal
from streamtree.export.mote_memory import has_guard, mote_blueprint, plan_memory
from streamtree.models.tree.storage.lineage import Lineage
from streamtree.protocol.algorithms.exact import ExactNode
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import fingerprint
from streamtree.stream.class_weights import BALANCED
from streamtree.stream.leaves.predicting.predictor import ADAPTIVE, AUTO, LINEAR, MAJORITY, NAIVE_BAYES

# The first and the last level that each `leaf_prediction` allows (see st_classes.c and st_numbers.c).
_CLASS_LEVELS = {MAJORITY: (0, 0), NAIVE_BAYES: (4, 4), ADAPTIVE: (0, 4), LINEAR: (5, 7), AUTO: (0, 7)}
_NUMBER_LEVELS = {MAJORITY: (0, 0), LINEAR: (1, 3), AUTO: (0, 3)}


def mote_config(
    deployment: Deployment, ram_bytes: int, most_neighbours: int, present: PresentValue | None = None
) -> dict[str, str]:
    """Return the text of each generated file, by name. What a mote cannot do raises `InputError`.

    With `present`, the mote itself learns changes from the present value, and adds that to its forecasts.
    """
    blueprint = mote_blueprint(deployment)
    settings, layout = blueprint.settings, blueprint.layout
    rooms = np.diff(layout.first_category)
    terms = {
        "schema": deployment.schema,
        "fingerprint": fingerprint(ExactNode, deployment),
        "ram_bytes": ram_bytes,
        "plan": plan_memory(deployment, ram_bytes, most_neighbours),
        "has_guard": has_guard(deployment),
        "settings": settings,
        "is_balanced": settings.class_weight == BALANCED,
        "levels": (_NUMBER_LEVELS if layout.regression else _CLASS_LEVELS)[settings.leaf_code],
        "rooms": rooms.tolist(),
        "indices": np.where(rooms, layout.first_category[:-1], np.cumsum(rooms == 0) - 1).tolist(),
        "weights": blueprint.class_factors.tolist() or [1.0],
        "are_heavy": [False] if layout.regression else Lineage(blueprint).first.is_heavy.tolist(),
        "present": present,
        "full_trust_rows": FULL_TRUST_ROWS,
        "float_literal": float_literal,
    }
    header, source = (templates().get_template(f"st_config.{end}.jinja") for end in "hc")
    # A saved state holds the structs as they lie in memory, so it must come from the same headers.
    headers = [file for file in (files(__package__) / "mote").iterdir() if file.name.endswith(".h")]
    texts = [header.render(terms, digest=0), *sorted(file.read_text("utf-8") for file in headers)]
    digest = zlib.crc32("".join(texts).encode())
    return {"st_config.h": header.render(terms, digest=digest), "st_config.c": source.render(terms)}
