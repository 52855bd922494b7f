"""Ranks as threads of the test's own process, which saves each the seconds that importing torch takes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch.distributed as dist

from clicktower.tasks.team import Team


def on_ranks(size, work):
    """What `work(team)` returns on each rank. They talk through gloo, over loopback."""
    store = dist.HashStore()

    def run(rank):
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timedelta(seconds=60)
        return work(Team(rank, size, dist.ProcessGroupGloo(store, rank, size, options)))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))
