"""The deep forest: layers of forests, each of which learns from the predictions of the layer before.

A fit has these steps, and `cascade.classifier` runs them for every kind of input:

1. The training rows are put into `blocks`: one block in memory, or many on disk.
2. `preparation` fits the optional stages. `drit` reduces the features, and `scanning` adds features from
   sliding windows. The preset `auto` decides on those by `model_selection`.
3. `cascade` grows layers for as long as the held-out accuracy rises.

Scanning and the cascade pass on *class vectors*: a forest's class probabilities for a row. The vector of a
training row must come from trees that never saw that row, and `crossfit` describes the job that ensures it.
"""
