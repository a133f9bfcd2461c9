"""A fleet's configuration: the file `fleet.toml`, its secret keys, and the code that `fleet init` runs."""
