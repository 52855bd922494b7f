"""The validate stage: the shop's files into checked Parquet tables."""

from clicktower.settings import Settings
from clicktower.tasks.validate.headers import check_inputs
from clicktower.workspace import Workspace

__all__ = ["check_inputs", "run"]


def run(workspace: Workspace, settings: Settings) -> None:
    """Write the four tables, rejected.parquet and report.json; raise InputError if too much is wrong."""
    # Imported here so that `check_inputs` loads neither DuckDB nor pandas.
    from clicktower.tasks.validate import stage

    stage.run(workspace, settings)
