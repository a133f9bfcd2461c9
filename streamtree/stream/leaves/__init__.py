"""What one leaf holds: *statistics* that choose its split, and a *predictor* that answers for it.

Nothing here knows of a tree.

| module       | job                                                                        |
| ------------ | -------------------------------------------------------------------------- |
| `layout`     | where each number lies in a leaf's two flat vectors                        |
| `relayout`   | moving leaves to a new layout, when features, categories or labels appear  |
| `counting`   | the statistics: histograms, sums for linear models, and wild readings      |
| `predicting` | a classifier's predictor: naive Bayes, a linear model, and choosing one    |
| `numbers`    | what differs in a regression leaf                                          |
"""
