"""The `streamtree` command: a module for each subcommand, and a few that they share."""
