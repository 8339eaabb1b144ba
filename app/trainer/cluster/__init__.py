"""Row blocks that live on the workers of a Dask cluster."""
