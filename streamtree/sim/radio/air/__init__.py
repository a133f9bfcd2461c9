"""Frames that are really on the air: the compiled physical layer and MAC of both standards' radios."""
