"""Turning a corpus into rows of numbers, without using the labels.

`terms` counts the words, word pairs and word pieces that the preset `auto` learns from. The paper's forests
split on the features in `words` or in `clusters`, which are built from `tfidf`, `textrank` and `vectors`.
"""
