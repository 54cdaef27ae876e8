"""The command line. Commands import heavy modules lazily, so that `--help` is fast."""
