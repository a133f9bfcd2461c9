"""The text forest."""
