__use_yte__: true
__definitions__:
  - import os
  # Selects the preset `paper` if params.yaml has `preset: demo` and --config names none.
  - os.environ["PREDSEG_ON_CLUSTER"] = "1"

# Fill in the account and partitions of your cluster. Without them, the defaults of Slurm apply.
# default-resources:
#   slurm_account: my-account
#   slurm_partition: cpu
# set-resources:
#   train: &gpu
#     slurm_partition: gpu
#   embed: *gpu
#   embed_drawings: *gpu
#   distil: *gpu
#   ownership_train: *gpu
#   ownership_score: *gpu
#   ownership_describe: *gpu
#   ownership_best: *gpu
#   ownership_teach: *gpu
#   ownership_default: *gpu
#   ownership_test: *gpu

executor: slurm
jobs: 100
local-cores: 2
retries: 2 # each retry gets more memory and time; training resumes from its checkpoint
latency-wait: 60

slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
