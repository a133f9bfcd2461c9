"""Turning raw texts into a `Corpus`. A *word* is a distinct string, and a *token* one occurrence of it."""
