"""The models that `TextForestClassifier` fits.

The preset `auto` is in `reranking`: a forest on the `class_scores` of `linear` models and, with an
encoder, of a `discriminant`. The other presets are in `paper`, and one of those drops trees by `selection`.
"""
