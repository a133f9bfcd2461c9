"""A module for each file format, and what the text formats share: `dialect` and `header`."""
