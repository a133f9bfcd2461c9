"""The one reader: every file, table and frame comes in through here.

A table passes these stages:

1. `files` finds the files and their formats, and `opening` unpacks and decodes each.
2. A module of `formats` cuts the file into `blocks` of rows. `memory` does so for arrays, frames and streams.
3. `pivot` makes a long table wide, and `assignment` finds the columns for the user's `roles`.
4. `reader` passes each column to `values`, which turns its cells into numbers, dates or categories.
5. `tables` gathers the batches into one Arrow table, or `streamtree.data.sources` encodes them as `Rows`.

Graph and weight files have no fixed columns, so they stop at stage 2, in `formats.ragged`.
"""
