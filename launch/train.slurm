#!/usr/bin/env bash
# One worker for each GPU, under torchrun. With rec-dist's environment active, pass the arguments of `rec-dist train`:
#   sbatch launch/train.slurm /shared/data --model deepfm --out /shared/runs/deepfm
#SBATCH --job-name=rec-dist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

arguments=("$@")
if ((${SLURM_RESTART_COUNT:-0} > 0)); then # preempted, or a node failed
  arguments+=(--resume)
fi
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Each node expands its own SLURM_NODEID.
# shellcheck disable=SC2016
srun --kill-on-bad-exit bash -c 'exec torchrun --node-rank="$SLURM_NODEID" "$@"' torchrun \
  --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=auto \
  --master-addr="$first_node" --master-port=$((20000 + SLURM_JOB_ID % 10000)) \
  --shutdown-timeout=150 -m rec_dist train "${arguments[@]}"
