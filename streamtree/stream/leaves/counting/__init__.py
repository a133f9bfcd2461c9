"""What a leaf counts: histograms to choose its split, sums for its linear model, and usual ranges."""
