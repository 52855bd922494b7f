"""Helper processes that end with the process that started them, however it dies."""

import os
import queue
import signal
import sys
import threading
from contextlib import suppress

import psutil


def say(message: str) -> None:
    with suppress(OSError):  # stderr may be a file on a full disk
        print(message, file=sys.stderr, flush=True)


def module_command(module: str, *arguments: str) -> list[str]:
    """-P keeps the workspace's own files from standing in for modules."""
    return [sys.executable, "-P", "-m", f"clicktower.flows.{module}", *arguments]


def kill_group(leader: int) -> None:
    """Kill a process group but for the caller, and its descendants: torchrun's leave the group."""
    doomed = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                member = psutil.Process(pid)
                doomed.update([member, *member.children(recursive=True)])
    for process in doomed - {psutil.Process()}:
        with suppress(psutil.Error):
            process.kill()


def exit_with_group() -> None:
    """For a process that was started as the leader of a session."""
    kill_group(os.getpid())
    os.killpg(os.getpid(), signal.SIGKILL)  # this process too, and any child that it has started meanwhile


def lines_from_parent() -> queue.SimpleQueue[str]:
    """Each line of stdin. The pipe closes when the parent dies, even by SIGKILL, and that ends this group."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    pipe = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def listen() -> None:
        for line in pipe:
            lines.put(line.strip())
        exit_with_group()

    threading.Thread(target=listen, daemon=True).start()
    return lines
