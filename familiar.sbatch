#!/bin/bash
# On a login node, with familiar's environment active:
#   ./familiar.sbatch STUDY DIR [options of `familiar run`]
# This downloads what the study needs, then submits itself. The job needs no network and calls no judge. If it runs
# out of time, the same command continues it. See docs/cluster.md.
#
#SBATCH --job-name=familiar
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

study=${1:?give a study and a run folder} out=${2:?give a run folder}

if [[ -z ${SLURM_JOB_ID:-} ]]; then
    familiar fetch "$study" --out "$out"
    exec sbatch "$0" "$@"
fi

export HF_HUB_OFFLINE=1
# With exec, the SIGTERM that comes two minutes before the limit reaches familiar, which stores its finished work.
exec familiar run "$study" --out "$out" --no-judge --address local "${@:3}"
