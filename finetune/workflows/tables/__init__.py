"""The input's rows with the answers beside them, as CSV, TSV, Excel or Parquet."""
