"""The compiled engine that grows and applies batches of trees."""
