"""The codecs of a tree that predicts a number. All else it shares with the tree that predicts a class."""
