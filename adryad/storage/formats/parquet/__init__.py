"""The Parquet format, through pyarrow."""
