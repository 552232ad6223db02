#!/usr/bin/env bash
# Run a dask-isc command on a Dask cluster within one allocation, with a worker for each task:
#   sbatch allocation.sh fit INPUT --model MODEL --out OUT
# Submit from a folder that the nodes share. If the wall time ends a fit, submit it again and it resumes.
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=1:00:00
set -euo pipefail

# Whoever reaches a scheduler can run code as you, so all connections need a certificate that only you can read.
private=$(mktemp --directory "$PWD/.dask-XXXXXXXX")
trap 'kill $(jobs -p) 2>/dev/null; rm -r "$private"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=dask -keyout "$private/key" -out "$private/cert" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$private/cert"
for role in SCHEDULER WORKER CLIENT; do
  export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert" "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key"
done

dask scheduler --protocol tls --host "$(hostname)" --port 0 --dashboard-address 127.0.0.1:0 \
  --scheduler-file "$private/scheduler.json" &
until [ -s "$private/scheduler.json" ]; do kill -0 $!; sleep 1; done
DASK_SCHEDULER_ADDRESS=$(python -c 'import json, sys; print(json.load(sys.stdin)["address"])' <"$private/scheduler.json")
export DASK_SCHEDULER_ADDRESS
echo "Scheduler: $DASK_SCHEDULER_ADDRESS"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dask worker "$DASK_SCHEDULER_ADDRESS" --nthreads "$SLURM_CPUS_PER_TASK" \
  --memory-limit "$((SLURM_CPUS_PER_TASK * SLURM_MEM_PER_CPU))MiB" --dashboard-address 127.0.0.1:0 &
dask-isc "$@"
