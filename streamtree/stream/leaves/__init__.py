"""What a leaf holds: statistics that choose its split, and a predictor."""
