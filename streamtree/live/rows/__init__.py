"""Turns a node's input into rows to predict and to learn, and writes its predictions.

A line comes from one of the `sources`. `intake` takes it through `records`, which cuts it into cells,
`decoding`, which makes numbers of them, and `history`, which adds lags and finds a forecast's labels. A row
whose label is to come by its id is kept in `waiting`. Predictions go to one of the `outputs`.
"""
