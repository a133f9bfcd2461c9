"""The compiled simulation of frames on the air, for both IEEE 802.15.4 and LoRa.

`state` defines its arrays, and `building` fills them for a run. `mac` is the event loop, driven by `timers`,
and calls on `phy` to decide what each radio hears.
"""
