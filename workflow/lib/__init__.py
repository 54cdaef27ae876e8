"""The code that rules and scripts share: planning, cache keys, job execution and publishing."""
