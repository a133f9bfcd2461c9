"""Multi-grained scanning: forests that turn the windows of a sequence or an image into features.

Windows of a few sizes slide over each row (`windows`). For each size, a random and a completely random forest
learn from single windows, each labelled as its row is (`grains`). A row's new features are the class vectors
of its windows, averaged over neighbouring windows. So a pattern is recognised wherever it lies.

In the paper's variant, IMGSS, windows wrap around the edges. Every feature is then in equally many windows,
provided that the stride divides both the window and the row.
"""
