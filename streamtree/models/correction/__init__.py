"""A node's own correction: what it has learned alone, blended with the shared model. It is never sent.

A few *experts* each make a prediction from a row and from two *opinions* on it: the shared model's and that
of a model which has learned only this node's rows. An expert is a linear model of the opinions and the scaled
features, learned by AdaGrad. Experts differ in their step, and in the opinion that they start from. The node
predicts with their mean, weighted by how small each one's recent loss is. So no step needs choosing, and
until the labels show that another does better, the shared model itself has most say.

An expert is judged by what it said when a row arrived. With late labels that matters: a large step looks
good just after the previous label, and may be poor by the time that rows really come.

Only `classes` and `numbers` know what kind of label there is.
"""

from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction, Learn
from streamtree.models.correction.classes import ClassCorrection
from streamtree.models.correction.experts import count_inputs
from streamtree.models.correction.numbers import NumberCorrection

__all__ = ["Correction", "Learn", "correction_bytes", "correction_for"]


def correction_for(schema: Schema, shared: SharedModel, alone: SharedModel | None) -> Correction:
    """A blank correction of the kind that the schema's label needs."""
    return (NumberCorrection if schema.task is Task.REGRESSION else ClassCorrection)(schema, shared, alone)


def correction_bytes(schema: Schema) -> int:
    """About the memory that one node's correction takes, without the model that it teaches."""
    return 2 * 8 * len(ClassCorrection.experts) * max(len(schema.classes), 1) * count_inputs(schema)
