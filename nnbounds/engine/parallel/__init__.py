"""Mapping work over shards: on local threads or a Dask cluster, and resuming after an interruption."""
