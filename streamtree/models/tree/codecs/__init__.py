"""A tree's statistics and predictors as bytes, and back.

| module            | encodes                                                                     |
| ----------------- | --------------------------------------------------------------------------- |
| `tree_codec`      | the `Codec` that protocols see, built from the next two                     |
| `count_codec`     | whole summaries, for `exact`, with `sums_codec` for the linear models' sums |
| `change_codec`    | rounded changes in a summary, for `consensus`                               |
| `predictor_codec` | what a leaf predicts with, with `linear_codec` for its linear model         |
| `regression`      | changes and predictors of a tree that predicts a number, and its units      |
| `tape`            | the stream of bits that the summary codecs read and write                   |
"""
