#!/bin/bash
# Trains under Slurm until the run is finished, through any number of time limits and pre-emptions.
# Resources go before this file's name, and the flags of `nmt train` after it:
#
#     sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --cpus-per-task 4 --time 4:00:00 train.sbatch --folder ...
#
# Five minutes before the time limit, SIGUSR1 tells the ranks to save.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# A rank that has saved exits with 75. Slurm must not take that for a failure and kill the others, which would hide it.
# A rank that crashes leaves the others waiting, so they get two minutes.
options=(--mpi=pmix --kill-on-bad-exit=0 --wait=120)
if [[ -n $SLURM_CPUS_PER_TASK ]]; then  # From Slurm 22.05 on, srun may not inherit this.
    options+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
fi

# There is no trap for SIGTERM: scancel must end this shell here, or a cancelled job would requeue itself.
srun "${options[@]}" nmt train "$@"
status=$?
if [[ $status == 75 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
