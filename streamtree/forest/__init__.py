"""Random forests and the deep forest."""
