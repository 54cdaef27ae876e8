#!/usr/bin/env bash
# Runs a command beside a single-node Slurm with two stand-in GPUs. Needs root.
# Private namespaces keep it on loopback, hide the host's own configuration and end its daemons.
set -euo pipefail

if [[ -z ${PREDSEG_TEST_SLURM:-} ]]; then
  for tool in slurmctld slurmd sbatch munged ip unshare; do
    command -v $tool >/dev/null || { echo "Install slurm-wlm, munge and iproute2: no $tool." >&2; exit 1; }
  done
  PREDSEG_TEST_SLURM=1 exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

export SLURM_CONF=/run/slurm/slurm.conf # /etc/slurm stays empty, so every command needs this
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # without a second address, name look-ups fail
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /etc/slurm
mkdir -p /run/munge /run/slurm/{state,spool}

mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed

for gpu in 0 1; do mknod /run/slurm/gpu$gpu c 1 3; done
echo "Name=gpu File=/run/slurm/gpu[0-1]" >/run/slurm/gres.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=600
KillWait=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
slurmctld
slurmd -N localhost
for _ in $(seq 60); do
  [[ $(sinfo --noheader --format=%t) == idle ]] && { "$@"; exit; }
  sleep 0.5
done
cat /run/slurm/*.log >&2
exit 1
