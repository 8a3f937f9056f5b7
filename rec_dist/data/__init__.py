"""Parquet shards, and the order in which ranks read them."""
