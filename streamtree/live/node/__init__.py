"""One node as a process: its host, its saved state, and the socket on which it can be asked."""
