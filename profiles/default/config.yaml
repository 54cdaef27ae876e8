# Snakemake reads this profile on every call, and it overrides any --profile.
__use_yte__: true
__definitions__:
  - import os, sys

# With a cluster profile or executor, `cores: all` would limit every job to the login node's cores.
?if not (os.environ.get("SNAKEMAKE_PROFILE") or any(a.startswith("--profile") for a in sys.argv) or {"slurm", "--executor=slurm"} & set(sys.argv)):
  cores: all

# Each output's path contains a hash of its settings, code and data, so other triggers are redundant.
rerun-triggers: [mtime]
rerun-incomplete: true

# Outputs are published atomically, so one that exists is complete, and may belong to another run.
ignore-incomplete: true
keep-incomplete: true

# This rate limit is never reached. The span is long because Snakemake's scheduler wakes up once in
# each span for every job that has ever finished.
max-jobs-per-timespan: 10000/20s

keep-going: true
show-failed-logs: true
scheduler: greedy
force-use-threads: true
