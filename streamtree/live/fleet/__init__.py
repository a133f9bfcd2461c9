"""What a deployment declares: its file, its keys, and how both are made from a scenario."""
