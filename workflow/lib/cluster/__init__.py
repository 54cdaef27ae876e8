"""Running jobs on a cluster or on several GPUs: the Slurm shim, conda and GPU assignment."""
