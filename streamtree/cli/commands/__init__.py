"""The subcommands of `streamtree`, one module each."""
