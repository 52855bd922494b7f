"""One rank of a shared stage, as torchrun starts it."""

import importlib
import logging
import os
import re
import socket
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.distributed as dist
import xxhash
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from clicktower.errors import ClicktowerError, InputError
from clicktower.release import checksum
from clicktower.settings import Settings
from clicktower.tasks.cluster import AGENT_VARIABLE, POLL_SECONDS, REFUSAL, read_job
from clicktower.tasks.devices import pick_device
from clicktower.tasks.runner import start_log
from clicktower.tasks.team import Team
from clicktower.workspace import Workspace

log = logging.getLogger("clicktower")

# What the ranks of each stage read, under data/.
INPUTS = {
    "train": (
        *("prepare/vocabulary", "prepare/item_bags", "prepare/query_bags", "prepare/clicks"),
        *("prepare/searches", "prepare/users", "mine"),
    ),
    "embed": ("prepare/item_bags", "train/towers"),
}


def _end_with_torchrun() -> None:
    """If torchrun is killed outright, nothing else would stop its ranks."""
    while os.getppid() == int(os.environ[AGENT_VARIABLE]):
        time.sleep(POLL_SECONDS)
    os._exit(1)


def _use_route_to(address: str, port: int) -> None:
    """Use the interface that reaches the leader. torch goes by the host name, which often means loopback."""
    family, *_, place = socket.getaddrinfo(address, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(place)  # sends nothing
        own = probe.getsockname()[0]
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == own for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def digest(workspace: Workspace, stage: str) -> int:
    """Of the data and the code that this rank is about to use."""
    code = Path(__file__).resolve().parents[1]
    folders = [(workspace.root / "data" / name, "*") for name in INPUTS[stage]]
    folders += [(code / name, "*.py") for name in ("tasks", "models")]
    files = (path for folder, pattern in folders for path in sorted(folder.rglob(pattern)) if path.is_file())
    parts = [torch.__version__.partition("+")[0], np.__version__, *map(checksum, files)]
    return xxhash.xxh3_64_intdigest(" ".join(parts).encode()) >> 1


def _work(stage: str, settings: Settings) -> None:
    workspace, device = Workspace.here(), pick_device(settings.train.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(seconds=settings.cluster.timeout_s))
    team = Team(dist.get_rank(), dist.get_world_size(), dist.group.WORLD)
    digests = team.join(torch.tensor([digest(workspace, stage)], device=device), team.size)
    if others := (digests != digests[0]).nonzero()[:, 0].tolist():
        raise InputError(
            f"Rank {others[0]} has other data or code than the machine that runs the flow. Every node needs "
            "this workspace as a shared folder, and the same versions of clicktower, torch and numpy."
        )
    log.info(f"{team.size} ranks over {backend}")
    importlib.import_module(f"clicktower.tasks.{stage}").work(workspace, settings, team)
    dist.barrier()
    dist.destroy_process_group()


def main() -> int:
    threading.Thread(target=_end_with_torchrun, daemon=True).start()
    address, port, rank = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), int(os.environ["RANK"])
    _use_route_to(address, port)
    store = TCPStore(address, port)
    stage, settings = read_job(store)
    start_log(f"{stage}, rank {rank}" if rank else stage)
    log.setLevel(logging.WARNING if rank else logging.INFO)
    try:
        _work(stage, settings)
    except InputError as error:
        store.set(REFUSAL, str(error))
        store.check([REFUSAL])  # waits until it has arrived
        if rank >= settings.cluster.processes:
            log.error(str(error))
        return 1
    except ClicktowerError as error:
        log.error(str(error))
        return 1
    except Exception as error:
        # gloo reports a lost peer as a plain RuntimeError.
        if isinstance(error, dist.DistError) or "/gloo/" in str(error):
            cause = re.sub(r"^\[.*?\] |\. .*", "", str(error), flags=re.DOTALL)
            log.error(f"Another rank has stopped or cannot be reached: {cause}")
        else:
            log.exception("failed")
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    # After a failure, torch's own shutdown can wait on ranks that are gone.
    os._exit(status)
