"""The `streamtree` command: one small module for each subcommand."""
