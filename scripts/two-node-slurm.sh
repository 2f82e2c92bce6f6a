#!/usr/bin/env bash
# Runs a command, by default a shell, beside a real Slurm cluster of two nodes that both live on this machine.
#
#     scripts/two-node-slurm.sh [COMMAND...]
#
# It needs root, and Debian's slurmctld, slurmd, slurm-client, libpmix-dev and iproute2. The cluster has no
# authentication, so it gets a network of its own that nothing else can reach. Its processes and files end with the command.
# A job in the partition `urgent` pre-empts those in the default one, `spare`.
set -euo pipefail

if [[ $$ != 1 ]]; then  # The kernel ends all processes of a PID namespace together with its first.
    exec unshare --net --uts --ipc --pid --mount-proc --fork --kill-child "$BASH" "$0" "$@"
fi

hostname localhost
ip link set lo up
ip link add wire type veth peer name wire-end  # Open MPI does not use the loopback interface between nodes.
ip address add 10.77.0.1/24 dev wire
ip link set wire up
ip link set wire-end up

mount -t tmpfs none /dev/shm
state=/dev/shm/slurm
mkdir -p $state/{controller,{spool,tmp}/node{1,2}}
export SLURM_CONF=$state/slurm.conf
cat > $SLURM_CONF << CONF
ClusterName=two-nodes
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
# A requeued job waits until its credential has expired, which usually takes two minutes.
AuthInfo=cred_expire=15
MailProg=/bin/true

StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmctldLogFile=$state/controller.log
SlurmdSpoolDir=$state/spool/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
TmpFS=$state/tmp/%n

ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# These leave room for a busy machine.
MessageTimeout=60
KillWait=120
MinJobAge=3600

# The nodes claim more cores than the machine may have.
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=8
NodeName=node2 NodeAddr=127.0.0.1 Port=17002 CPUs=8
PartitionName=spare Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF

PATH=$PATH:/usr/sbin
slurmctld
slurmd -N node1
slurmd -N node2
until [[ $(sinfo --noheader --partition spare --states idle --format %D) == 2 ]]; do
    if ((SECONDS > 120)); then
        tail $state/*.log >&2
        exit 1
    fi
    sleep 0.2
done

"${@:-$BASH}"
exit  # This keeps the shell as the first process, where it reaps the daemons' orphans.
