"""What a deployment declares: the fleet's file and its keys, and how `fleet init` makes them."""
