"""The codecs of a tree that predicts a number. They extend those of the tree that predicts a class."""
