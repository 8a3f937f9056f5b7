#!/usr/bin/env bash
# One worker for each GPU, under torchrun. With rec-dist's environment active, pass DATA, RUN and `train`'s options:
#   sbatch launch/train.slurm /shared/data /shared/runs/deepfm --model deepfm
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

data=$1 run=$2
arguments=("$data" --out "$run" "${@:3}")
# A RUN that exists is resumed, as after a requeue or the time limit.
if python -c 'import sys; from rec_dist.core.storage import locate
sys.exit(not (locate(sys.argv[1]) / "run.json").is_file())' "$run"; then
  arguments+=(--resume)
fi
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Each node expands its own SLURM_NODEID.
# shellcheck disable=SC2016
srun --kill-on-bad-exit bash -c 'exec torchrun --node-rank="$SLURM_NODEID" "$@"' torchrun \
  --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=auto \
  --master-addr="$first_node" --master-port=$((20000 + SLURM_JOB_ID % 10000)) \
  --shutdown-timeout=150 -m rec_dist train "${arguments[@]}"
