#!/bin/sh
# hold_gpu.sh FOLDER [GROUP]: a job that locks its GPU, and fails if another job has that lock. It holds the GPU until
# FOLDER/go exists. Jobs end in groups of GROUP, so that each is sure to have run beside the others of its group.
set -eu
cd "$1"
group=${2-1}
exec 9<"/dev/nvidia$CUDA_VISIBLE_DEVICES"
flock -n 9
echo "$SLURM_JOB_ID $(id -un) $(hostname) $CUDA_VISIBLE_DEVICES" >>started
place=$(grep -n "^$SLURM_JOB_ID " started | cut -d: -f1)
until [ -e go ] && [ "$(wc -l <started)" -ge $(((place + group - 1) / group * group)) ]; do sleep 0.1; done
echo "$SLURM_JOB_ID" >>finished
