"""Fit on workers that Slurm starts as jobs of their own. It waits for the first, and carries on as they come and go.

python jobqueue.py INPUT MODEL [--workers 8] [--minutes 60]    # all paths on a file system that the nodes share
"""

import argparse
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

from dask_isc import IncrementalSpectralClustering

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("input")
parser.add_argument("model", type=Path)
parser.add_argument("--workers", type=int, default=8)
parser.add_argument("--cores", type=int, default=4)
parser.add_argument("--minutes", type=int, default=60, help="each job's wall time")
parser.add_argument("--host", help="this machine's address, as the nodes reach it")
args = parser.parse_args()

folder = args.model.absolute().parent
cluster = SLURMCluster(
    cores=args.cores,  # add queue= and account= as your site needs
    processes=1,
    memory=f"{2 * args.cores}GB",
    walltime=f"{args.minutes}:00",
    # Whoever reaches a scheduler can run code as you. This makes a throwaway certificate that only you can read.
    security=True,
    shared_temp_directory=str(folder),
    log_directory=str(folder / "logs"),
    scheduler_options={"host": args.host, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=[
        *("--dashboard-address", "127.0.0.1:0"),
        # Workers hand over their results and leave before the wall time, and not all at once.
        *("--lifetime", f"{args.minutes * 50}s", "--lifetime-stagger", f"{args.minutes * 4}s"),
    ],
)
with cluster, Client(cluster) as client:
    cluster.adapt(minimum_jobs=args.workers, maximum_jobs=args.workers)  # replaces the jobs that end
    print("Scheduler:", cluster.scheduler_address, "Dashboard:", client.dashboard_link, flush=True)
    model = IncrementalSpectralClustering(client=client, work_dir=folder).fit(args.input).save(args.model)
    print(model.n_clusters_, "clusters")
