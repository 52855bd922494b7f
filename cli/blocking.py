"""`clicktower block` and `clicktower unblock`."""

import sys
from argparse import Namespace
from pathlib import Path

from clicktower.blocking import change_blocked, read_blocked
from clicktower.cli.searching import plain
from clicktower.errors import ClicktowerError, InputError
from clicktower.search import Searcher, find_registry


def _releases() -> Path:
    folder = find_registry(Path.cwd()).folder
    if not folder.is_dir():
        raise InputError(f"{Path.cwd()} holds no releases. Change to a workspace that has published one.")
    return folder


def block(arguments: Namespace) -> None:
    releases = _releases()
    if not arguments.item_ids:
        sys.stdout.writelines(f"{plain(item_id)}\n" for item_id in read_blocked(releases))
        return
    change_blocked(releases, add=arguments.item_ids)
    print(f"Blocked. The list holds {len(read_blocked(releases)):,}; searches obey it within seconds.")
    try:
        searcher = Searcher.open(releases)
    except ClicktowerError:  # the list holds for whichever release is live next
        return
    for item_id in arguments.item_ids:
        if item_id.strip() not in searcher:
            print(f"The live release has no item {item_id!r}. It stays on the list.", file=sys.stderr)


def unblock(arguments: Namespace) -> None:
    releases = _releases()
    blocked = set(read_blocked(releases))
    if unknown := [item_id for item_id in arguments.item_ids if item_id.strip() not in blocked]:
        raise InputError(f"{unknown[0]!r} is not on the block list, so nothing was changed.")
    change_blocked(releases, remove=arguments.item_ids)
    print(f"Unblocked. The list holds {len(read_blocked(releases)):,}.")
