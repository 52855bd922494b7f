"""The morning report: one self-contained page for each run."""

from datetime import UTC
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from clicktower.tasks.report.night import Night, StageRun
from clicktower.workspace import Workspace

__all__ = ["LATEST", "Night", "StageRun", "write_report"]

LATEST = "latest.html"


def write_report(workspace: Workspace, night: Night) -> Path:
    """Write the run's page, also under the name LATEST, and return the path that is the run's own."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html").render(night=night)
    workspace.reports.mkdir(exist_ok=True)
    path = workspace.reports / f"{night.started.astimezone(UTC):%Y-%m-%dT%H%M%SZ}.html"
    for target in (path, workspace.reports / LATEST):
        target.write_text(page, encoding="utf-8", errors="replace")
    return path
