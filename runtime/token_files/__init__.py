"""A dataset's rows on disk, as parquet files."""
