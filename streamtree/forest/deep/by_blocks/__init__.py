"""The deep forest's stages on rows that fit no machine's memory. The driver holds a sample and the model.

1. `source` surveys the rows where they lie.
2. `store` mixes them into blocks on disk.
3. `edges` merges the blocks' summaries into bins that all share.
4. `crossfit` grows each block's trees, and has them judge the rows of a few other blocks.
5. `stages` runs DRIT and scanning in that way, and `layers` the cascade.
"""
