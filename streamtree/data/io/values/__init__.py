"""What the text in a cell means: a number, a date, a category, or nothing."""
