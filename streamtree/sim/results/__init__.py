"""What a simulation returns: its tables, and the folder that stores them."""
