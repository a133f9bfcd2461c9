"""From a corpus to rows of numbers, without the labels.

`terms` counts what the preset `auto` learns from. The paper's forests split on `words` or on `clusters`,
which build on `tfidf`, `textrank` and `vectors`.
"""
