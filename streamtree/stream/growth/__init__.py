"""How a Hoeffding tree grows.

`learner` drives it. With the arrays of `passes`, a row is predicted (`answers`), learned at its leaf
(`lessons`) and watched for drift (`trials`). A leaf that is due gets its `upkeep`.
`splits` says when and where a leaf splits, and `tree` makes the edit. `pruning` undoes splits when memory
runs short. For a number, `by_target` gives the same pass its other steps.
"""
