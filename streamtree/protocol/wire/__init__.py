"""What travels, as bytes: the messages that all protocols share, and raw rows."""
