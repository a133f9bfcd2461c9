"""The deep forest: DRIT, scanning and the cascade, each run as MapReduce jobs."""
