"""A model as one C99 header. docs/reference/export.md says what the header offers.

`leaves` and `tables` pack a frozen model into flat arrays, `literals` spells values in C, and `header`
fills them into the `templates`, whose functions read those arrays.
"""
