"""The HTML pages. Each is one file that needs no network, and in which users' text stays text."""
