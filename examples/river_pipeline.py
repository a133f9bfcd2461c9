"""The adaptive tree in a river pipeline, beside river's plain tree on a stream that drifts."""

from river import compose, evaluate, metrics, tree

from streamtree import HoeffdingAdaptiveTreeClassifier
from streamtree.data import SEA, Drift

stream = SEA(rows=12_000, drift=Drift("abrupt", at=(6000,)))


def with_total(x):
    return {"left": x[0], "right": x[1], "total": x[0] + x[1]}


ours = HoeffdingAdaptiveTreeClassifier()
for name, model in {"river, plain": tree.HoeffdingTreeClassifier(), "streamtree, adaptive": ours}.items():
    pipeline = compose.FuncTransformer(with_total) | model
    print(name, evaluate.progressive_val_score(stream, pipeline, metrics.Accuracy()))

print(f"\n{ours.to_rules(max_depth=2)}\n")
print(ours.debug_one(with_total({0: 4.0, 1: 4.5})))
