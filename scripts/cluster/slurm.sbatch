#!/usr/bin/env bash
# Starts a Ray cluster on the job's nodes and runs a sweep on it. Submit it from an environment
# that has refusal-ray, with RUN_DIR on a disk that all nodes see:
#   sbatch --nodes=2 --gpus-per-node=8 scripts/cluster/slurm.sbatch RUN_DIR OVERRIDE...
# The run resumes when the job is requeued. Near its time limit, the job requeues itself.
#SBATCH --job-name=refusal-ray
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -euo pipefail
run_dir=${1:?usage: sbatch slurm.sbatch RUN_DIR OVERRIDE...}
shift

# Ray's sockets live here, and their paths must be short.
scratch=/tmp/rr-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
(umask 077 && mkdir -p "$scratch/home")
# A head asks cloud metadata servers about itself unless its home folder names a provider.
echo "provider: {type: local}" >"$scratch/home/ray_bootstrap_config.yaml"
export REFUSAL_RAY_HOME=$HOME XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export HF_HOME=${HF_HOME:-$XDG_CACHE_HOME/huggingface}
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled VLLM_NO_USAGE_STATS=1
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

# Every port is one that the system hands out, so jobs can share a node.
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address_of() { getent ahostsv4 "$1" | awk 'NR == 1 {print $1}'; }
head=$(address_of "${nodes[0]}"):$port
options=(--block --disable-usage-stats --min-worker-port=0 --max-worker-port=0
    --dashboard-agent-listen-port=0 --num-cpus="$SLURM_CPUS_PER_TASK"
    --object-store-memory=500000000)

steps=()
# By process id, so that other jobs' Ray processes are left alone.
trap 'kill "${steps[@]}" 2>/dev/null || true; wait' EXIT
start_on() {
    local node=$1
    shift
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        "$@" --node-ip-address="$(address_of "$node")" "${options[@]}" >/dev/null &
    steps+=($!)
}

start_on "${nodes[0]}" env HOME="$scratch/home" \
    ray start --head --port="$port" --include-dashboard=false --temp-dir="$scratch"
until_nodes() {
    timeout 600 python - "$head" "$1" <<'PYTHON'
import sys, time
from refusal_ray.cluster.session import connected, survey
from refusal_ray.errors import UsageError

while True:
    try:
        with connected(sys.argv[1]):
            while len(survey()) < int(sys.argv[2]):
                time.sleep(2)
        break
    except UsageError:
        time.sleep(2)
PYTHON
}
until_nodes 1
for node in "${nodes[@]:1}"; do
    start_on "$node" ray start --address="$head"
done
until_nodes "${#nodes[@]}"

refusal-ray run --resume "cluster.address=$head" "run_dir=$run_dir" "$@" &
driver=$!
out_of_time=no
trap 'out_of_time=yes; kill "$driver" 2>/dev/null || true' USR1
trap 'kill "$driver" 2>/dev/null || true' TERM
# A signal ends a wait early, while the driver is still saving.
status=0
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" && status=0 || status=$?
done
if [ "$out_of_time" = yes ] && [ "$status" != 0 ] && [ "$status" != 3 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
