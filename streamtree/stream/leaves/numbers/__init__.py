"""The leaves of a regression tree, which predict a number and an interval."""
