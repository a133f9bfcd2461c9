"""The matplotlib figures, a module for each subject."""
