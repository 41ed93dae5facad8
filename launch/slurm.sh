#!/usr/bin/env bash
# Usage: sbatch [SBATCH OPTION...] launch/slurm.sh [OPTION...] -- ARGUMENT...
#
# Runs "main.py ARGUMENT... --distributed", one task to a GPU. Five minutes before the time limit
# training saves and stops, and the job goes back in the queue. A failure is never requeued.
# Submit from the checkout, with the environment active. Set --ntasks-per-node and --gres=gpu:N to
# the same number, and put the work directory where every node can reach it.
#
#   --max-restarts=N    stop requeueing after this many restarts; default: 20
#   --dry-run           print the srun command and run nothing; works without sbatch

#SBATCH --job-name=instdisc
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

# sbatch runs a copy of this file from its spool folder, so the checkout is found from the cwd.
launch=$(dirname "$0")
[[ -f $launch/common.sh ]] || launch=launch
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$launch/common.sh" || {
  echo "Submit this job from the top folder of the checkout, not from $PWD." >&2
  exit 2
}
max_restarts=20
parse_options "max-restarts= --" "$@"
require_count --max-restarts "$max_restarts"
((${#trainer_args[@]})) || wrong_input "Put main.py's arguments after --."
[[ $dry_run || ${SLURM_JOB_ID:-} ]] || wrong_input "Submit this script with sbatch."

# The first task to exit with 75 must not get the others killed. Some Slurm versions do not pass
# the job's CPUs per task on to srun. JAX_PLATFORMS makes a JAX without CUDA an error.
# SIGTERM is not trapped, so scancel ends this script before any requeue.
status=0
run env JAX_PLATFORMS=cuda,cpu PYTHONUNBUFFERED=1 \
  srun --kill-on-bad-exit=0 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  python "$LAUNCH/../main.py" "${trainer_args[@]}" --distributed || status=$?

if ((status == 75)); then
  if ((${SLURM_RESTART_COUNT:-0} < max_restarts)); then
    say "Saved; requeueing, which uses more allocation. To end the job: scancel $SLURM_JOB_ID"
    scontrol requeue "$SLURM_JOB_ID"
  else
    say "Saved, but --max-restarts=$max_restarts is used up. Submit the job again to go on."
  fi
fi
exit "$status"
