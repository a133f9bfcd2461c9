"""The simulated radios, which carry messages between hosts, and the energy that they use.

`link_layer` is the interface that hosts see. `ideal` implements it without contention. `standard` implements
it for IEEE 802.15.4 and LoRa, on the compiled MAC and physical layer in `air`, with the constants of
`standards`. `presets` picks one from the user's `settings`, and `energy` turns radio time into joules.
"""
