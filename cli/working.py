"""The command for a cluster's other nodes."""

from argparse import Namespace

from clicktower.workspace import Workspace


def worker(arguments: Namespace) -> None:
    from clicktower.tasks.cluster import serve
    from clicktower.tasks.runner import start_log

    workspace = Workspace.here()
    start_log("worker")
    serve(workspace)
