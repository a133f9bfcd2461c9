"""Test-then-train (prequential) evaluation on one stream.

`prequential` runs a model over the stream in *steps*, each of which is some consecutive rows within one
window. A *target* from `targets` asks the model for predictions and encodes them, as classes or as numbers. A
*board* from `scores` or `errors` adds up the steps, and makes a table with a row for each window.
"""
