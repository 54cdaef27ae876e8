"""The job store: cache keys, locks, timestamps, cleanup, and the patches that Snakemake needs."""
