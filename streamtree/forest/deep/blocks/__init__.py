"""The training rows of a deep forest, in blocks. Every stage is written once, against `base.TrainingRows`.

Rows that fit in memory are a single block (`memory`). With `block_rows`, they are surveyed where they lie
(`source`) and shuffled into many blocks on a shared disk (`mixing`, `disk`), and the driver holds only a
sample and the model.
"""
