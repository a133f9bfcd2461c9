"""What carries messages between hosts, and what that costs."""
