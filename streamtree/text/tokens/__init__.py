"""From raw texts to a `Corpus`: a *word* is a distinct string, and a *token* one use of it in a text."""
