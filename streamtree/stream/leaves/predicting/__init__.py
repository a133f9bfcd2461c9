"""How a leaf predicts: by its majority, naive Bayes or a linear model, whichever has done best."""
