"""Print the address of an adaptive Dask cluster on loopback, and run until stdin closes."""

import logging
import sys

import dask
from distributed import LocalCluster

if __name__ == "__main__":
    # Dask would try a task that kills its worker three more times, which only slows the test.
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=".",
        silence_logs=logging.CRITICAL,
    ) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="200ms", wait_count=1000, target_duration="1s")
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
