"""Each night makes the towers twice: to be scored, and to be published."""

from enum import StrEnum
from pathlib import Path

from clicktower.workspace import Workspace


class Edition(StrEnum):
    SCORED = "scored"  # has seen no held-out search; absent when there is no catching up
    FINAL = "final"  # the same towers after a little more training on every search, the newest included

    def towers(self, workspace: Workspace) -> Path:
        return workspace.stage("train") / "towers" / self

    def vectors(self, workspace: Workspace) -> Path:
        return workspace.stage("embed") / f"{self}.npy"

    def vector_index(self, workspace: Workspace) -> Path:
        return workspace.stage("index") / "vectors" / self


def trained_editions(workspace: Workspace) -> list[Edition]:
    return [edition for edition in Edition if edition.towers(workspace).is_dir()]
