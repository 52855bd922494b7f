"""Folders that share their files, and folders that are gone when the work is done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def link(source: str | Path, target: str | Path) -> None:
    """For files that nothing writes to again."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link)


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty folder. Its name is fixed, so that it also clears what a killed process left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
