"""Writing Parquet files. Each module here imports pyarrow, so they are imported only where used."""
