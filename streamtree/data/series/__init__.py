"""Logs as time series: when each row was read, and the lags, calendar features and labels made from that."""
