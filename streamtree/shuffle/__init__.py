"""MapReduce on Arrow record batches."""
