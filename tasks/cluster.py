"""Starting a stage's ranks under torchrun: on the machine that runs the flow, and on those that join it.

The first opens torchrun's store and posts the job there. Each worker takes a node number from the store, so
all run the same command, and none needs to know which stages DVC will skip tonight.
"""

import json
import logging
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from typing import NoReturn

import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from clicktower.errors import ClicktowerError, InputError
from clicktower.params import read_settings
from clicktower.settings import Cluster, Settings
from clicktower.tasks.devices import check_devices
from clicktower.tasks.team import ALONE, Team
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# Keys in the store: the stage and its settings, the number of workers that have come, and a refusal.
JOB, JOINED, REFUSAL = "clicktower/job", "clicktower/joined", "clicktower/refusal"
# The settings that ranks use. Whoever can reach the port can read them.
POSTED = ("seed", "pretrain", "model", "train", "cluster")
AGENT_VARIABLE = "CLICKTOWER_AGENT_PID"
POLL_SECONDS, CONNECT_SECONDS, STOP_SECONDS = 0.5, 10, 5


def share_out(
    stage: str, work: Callable[[Workspace, Settings, Team], None], workspace: Workspace, settings: Settings
) -> None:
    """Do a stage's `work` here, or on every rank of the cluster that the settings describe."""
    cluster = settings.cluster
    if cluster.nodes * cluster.processes == 1:
        work(workspace, settings, ALONE)
        return
    check_devices(settings.train.device, cluster.processes)
    store = _open_store(cluster)
    posted = {name: section for name, section in asdict(settings).items() if name in POSTED}
    store.set(JOB, json.dumps({"stage": stage, "settings": posted}))
    _wait_for_workers(store, cluster)
    try:
        _torchrun(workspace, cluster, store, node=0)
    except ClicktowerError:
        if store.check([REFUSAL]):
            raise InputError(store.get(REFUSAL).decode()) from None
        raise


def _open_store(cluster: Cluster) -> TCPStore:
    """Left to itself, torchrun would listen on every interface. It adopts a store that is already open."""
    address, port = (
        (cluster.address, cluster.port) if cluster.address and cluster.nodes > 1 else ("127.0.0.1", 0)
    )
    try:
        family, *_, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}, port {port}: {error.strerror}. "
            "cluster.address must be this machine's own, and cluster.port free."
        ) from None
    port = listener.getsockname()[1]
    return TCPStore(address, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())


def _wait_for_workers(store: TCPStore, cluster: Cluster) -> None:
    wanted, deadline = cluster.nodes - 1, time.monotonic() + cluster.timeout_s
    if wanted:
        log.info(f"waiting for `clicktower worker` on {wanted} more of {cluster.nodes} nodes")
    while (joined := store.add(JOINED, 0)) < wanted:
        if time.monotonic() > deadline:
            raise ClicktowerError(
                f"{joined} of {wanted} workers came to {store.host}, port {store.port}, in "
                f"{cluster.timeout_s} seconds. Start `clicktower worker` in this workspace on each "
                "other node, or lower cluster.nodes."
            )
        time.sleep(POLL_SECONDS / 10)


def serve(workspace: Workspace) -> NoReturn:
    """Join each stage that this workspace's flow shares out, night after night."""
    settings = read_settings(workspace.params)
    if settings.cluster.nodes == 1:
        raise InputError("cluster.nodes is 1 in params.yaml, so no run would call on a worker.")
    check_devices(settings.train.device, settings.cluster.processes)
    address, port = str(settings.cluster.address), settings.cluster.port
    log.info(f"waiting for work from {address}, port {port}")
    while True:
        with suppress(OSError, dist.DistError):  # no stage is being shared out, or it has just ended
            socket.create_connection((address, port), CONNECT_SECONDS).close()
            _join(workspace, TCPStore(address, port, timeout=timedelta(seconds=CONNECT_SECONDS)))
        time.sleep(POLL_SECONDS)


def read_job(store: TCPStore) -> tuple[str, Settings]:
    job = json.loads(store.get(JOB))
    return job["stage"], Settings(**job["settings"])


def _join(workspace: Workspace, store: TCPStore) -> None:
    (stage, settings), node = read_job(store), store.add(JOINED, 1)
    if node >= settings.cluster.nodes:
        return
    log.info(f"joining {stage} as node {node}")
    try:
        _torchrun(workspace, settings.cluster, store, node)
        log.info(f"{stage} is done")
    except ClicktowerError as error:
        log.error(f"{stage} failed. {error}")


@contextmanager
def _process_kept() -> Iterator[None]:
    """Put back the signal handlers and the environment, which torchrun takes for its own."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    environment = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _torchrun(workspace: Workspace, cluster: Cluster, store: TCPStore, node: int) -> None:
    """In this process, so that whatever ends it ends torchrun too."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as logs, chdir(workspace.root), _process_kept():
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ[AGENT_VARIABLE] = str(os.getpid())
        os.environ["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // cluster.processes))
        options = {
            "nnodes": cluster.nodes,
            "nproc-per-node": cluster.processes,
            "node-rank": node,
            "rdzv-endpoint": f"[{store.host}]:{store.port}"
            if ":" in store.host
            else f"{store.host}:{store.port}",
            "rdzv-conf": f"timeout={cluster.timeout_s}",
            "shutdown-timeout": STOP_SECONDS,
            "log-dir": logs,
        }
        command = ["--no-python", sys.executable, "-P", "-m", "clicktower.tasks.rank"]
        try:
            run.run(run.parse_args([*(f"--{name}={value}" for name, value in options.items()), *command]))
        except SignalException as stop:
            raise SystemExit(128 + stop.sigval) from None
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            how = (
                f"was killed by {failure.signal_name()}" if failure.exitcode < 0 else "failed, as shown above"
            )
            raise ClicktowerError(f"Rank {rank} {how}. The ranks on this node have stopped.") from None
        except dist.DistError as error:
            raise ClicktowerError(f"The nodes lost each other: {str(error).splitlines()[0]}") from None
