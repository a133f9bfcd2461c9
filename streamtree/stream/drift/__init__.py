"""Detecting concept drift, and judging the subtrees that are grown in answer to it."""
