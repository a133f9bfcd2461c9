"""DRIT: dimension reduction by information gain, feature clustering and principal components."""
