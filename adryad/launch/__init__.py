"""Launchers, which start daemons on Slurm or beside the workers of a Dask cluster."""
