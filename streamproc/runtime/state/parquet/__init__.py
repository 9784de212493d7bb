"""The node of `to_parquet`."""
