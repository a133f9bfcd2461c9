"""Getting messages through a poor radio: link estimates, repeats, and a spanning tree that mends itself."""
