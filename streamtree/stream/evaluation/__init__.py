"""Test-then-train evaluation on one stream."""
