"""Where things are in a workspace."""

from dataclasses import dataclass
from pathlib import Path

from clicktower.errors import InputError


@dataclass(frozen=True)
class Workspace:
    """A folder with params.yaml, dvc.yaml and data/."""

    root: Path

    @classmethod
    def here(cls) -> "Workspace":
        """The workspace in the current folder."""
        workspace = cls(Path.cwd())
        if not workspace.params.is_file():
            raise InputError(
                f"{workspace.root} is not a workspace: it has no params.yaml. "
                "Change to one, or make one with `clicktower init` or `clicktower demo`."
            )
        return workspace

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def releases(self) -> Path:
        return self.root / "releases"

    @property
    def corrections(self) -> Path:
        """What `label` and `review` write. It is people's work, and no run can make it again."""
        return self.root / "corrections"

    @property
    def exports(self) -> Path:
        return self.root / "exports"

    @property
    def reports(self) -> Path:
        """The morning reports, and the figures behind their trends."""
        return self.root / "reports"

    @property
    def state(self) -> Path:
        """Locks, logs and Prefect's database. Deleting it changes no result."""
        return self.root / ".clicktower"

    @property
    def verdict(self) -> Path:
        """The gate's last `Verdict`."""
        return self.state / "verdict.json"

    @property
    def retained(self) -> Path:
        """For each kept release, the lock file and validated data that it can be rebuilt from."""
        return self.root / "data" / "retained"

    @property
    def metrics(self) -> Path:
        return self.root / "data" / "metrics.json"

    def stage(self, name: str) -> Path:
        """The folder that holds a stage's outputs."""
        return self.root / "data" / name

    def output(self, name: str, may_be_empty: bool = False) -> Path:
        """The same folder, created for writing."""
        folder = self.stage(name)
        folder.mkdir(parents=True, exist_ok=True)
        if may_be_empty:  # DVC keeps no empty folder
            (folder / ".keep").touch()
        return folder
