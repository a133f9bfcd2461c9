"""A node's own correction: it blends the shared model with what the node has learned alone. It is never sent.

There are two *opinions* on each row: that of the shared model, and that of a model which has learned only
this node's rows. A few *experts* each predict from those opinions and the row. An expert is a linear model of
the opinions and the standardised features, learned by AdaGrad. The experts differ in their learning rate, and
in the opinion that they trust at the start. The node predicts with their weighted mean, and an expert's
weight falls exponentially with its recent loss. So no learning rate needs tuning, and the shared model has
the most weight until the labels show that an expert does better.

An expert is judged by what it predicted when a row arrived. That matters with late labels: a high learning
rate looks good just after the previous label, and may be poor by the time that the next rows come. For
classes, late labels also limit how often the blend may overrule the shared model (`restraint`).

`base` has the order of events, `experts` the shared kernels, and `notes` the answers that await their labels.
`classes` and `numbers` add the two losses. `backlog` serves a simulation's many nodes.
"""

from streamtree._jit.lanes import LANES
from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction, Learn, correct_in_turns
from streamtree.models.correction.classes import ClassCorrection
from streamtree.models.correction.experts import count_inputs
from streamtree.models.correction.numbers import NumberCorrection

__all__ = ["ClassCorrection", "Correction", "Learn", "correct_in_turns", "correction_bytes", "correction_for"]


def correction_for(schema: Schema, shared: SharedModel, alone: SharedModel | None) -> Correction:
    """Return a blank correction for the schema's task."""
    return (NumberCorrection if schema.task is Task.REGRESSION else ClassCorrection)(schema, shared, alone)


def correction_bytes(schema: Schema) -> int:
    """Estimate the memory of one node's correction, without the model that learns alone."""
    return 2 * 8 * LANES * max(len(schema.classes), 1) * count_inputs(schema)
