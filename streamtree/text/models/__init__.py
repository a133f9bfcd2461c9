"""What `TextForestClassifier` fits.

The preset `auto` is `reranking`, a forest on the `class_scores` of `linear` models. The other presets
are in `paper`, and one of them drops trees by `selection`.
"""
