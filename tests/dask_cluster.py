"""A local Dask cluster, for the tests and the benchmarks."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def start_client():
    """Yield a client of two single-threaded worker processes on the loopback interface."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
