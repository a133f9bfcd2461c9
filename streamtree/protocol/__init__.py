"""What one node does, and its messages. There is no simulator, clock or I/O in here."""
