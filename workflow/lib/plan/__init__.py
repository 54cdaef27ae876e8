"""The plan: which jobs a preset has, with the inputs, settings and cache key of each."""
