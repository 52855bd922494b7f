"""The commands that list releases and change which one is live."""

import json
import logging
import os
import sys
from argparse import Namespace

from clicktower.registry import Registry
from clicktower.workspace import Workspace


def _show_progress(command: str) -> None:
    log, handler = logging.getLogger("clicktower"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"{command}: %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def releases(arguments: Namespace) -> None:
    entries = Registry(Workspace.here().releases).releases()
    if arguments.json:
        print(json.dumps(entries, indent=2))
        return
    for entry in entries:
        state = "live, pinned" if entry["live"] and entry["pinned"] else "live" * entry["live"]
        state = state or "waiting" * entry["waiting"]
        print(entry["id"], f"{state:<12}", f"{entry['published_at'] or '':<25}", entry["verdict"], sep="  ")
    if not entries:
        print("No releases yet.", file=sys.stderr)


def refresh(arguments: Namespace) -> None:
    from clicktower.params import read_settings
    from clicktower.tasks.runner import thread_limit

    workspace = Workspace.here()
    settings = read_settings(workspace.params)
    os.environ.update(thread_limit(settings.run.threads))  # before the libraries load
    from clicktower.tasks.refresh import refresh

    _show_progress("refresh")
    if release := refresh(workspace, settings, arguments.force):
        print(f"Refreshed: release {release} is live.")
    else:
        live = Registry(workspace.releases).live()
        print(f"The catalog and labels are unchanged: release {live} stays live.")


def rollback(arguments: Namespace) -> None:
    from clicktower.tasks.releasing.switching import rollback

    entry = rollback(Workspace.here(), arguments.id)
    print(
        f"Release {entry['id']} is live, and its model is pinned until `clicktower unpin`.\n"
        "`clicktower refresh` brings its catalog and labels up to date."
    )


def unpin(arguments: Namespace) -> None:
    from clicktower.tasks.releasing.switching import unpin

    model = unpin(Workspace.here())
    print(f"Model {model} is unpinned: the next run may replace it." if model else "Nothing is pinned.")


def promote(arguments: Namespace) -> None:
    from clicktower.params import read_settings
    from clicktower.tasks.refresh import catch_up
    from clicktower.tasks.releasing.switching import promote

    _show_progress("promote")
    workspace = Workspace.here()
    settings = read_settings(workspace.params)
    promote(workspace, arguments.id)
    catch_up(workspace, settings)
    print(f"Release {Registry(workspace.releases).live()} is live.")


def rebuild(arguments: Namespace) -> None:
    from clicktower.tasks.releasing.rebuilding import rebuild

    _show_progress("rebuild")
    release, restored = rebuild(Workspace.here(), arguments.id)
    print(
        f"Rebuilt release {release}, byte for byte" + (", and put it back in releases/." if restored else ".")
    )
