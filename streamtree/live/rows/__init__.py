"""The way of a row: from a source of lines, to a record, to a prediction, and at last to a label."""
