"""The server's own copies of releases, which all its workers map.

`cp -r` and `scp -r` truncate each file that they overwrite, and a process that reads a mapped file past its
end is killed. So the server maps files that nothing else writes.
"""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from clicktower import release
from clicktower.blocking import BlockList
from clicktower.search import Searcher

log = logging.getLogger(__name__)

PREFIX, OWNER_LOCK = "clicktower-serve-", "owner.lock"


@contextmanager
def scratch_folder() -> Iterator[Path | None]:
    """A temporary folder, or None where nothing can be written. It removes those of killed servers."""
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=PREFIX)))
        except OSError as error:
            log.warning(f"Releases are mapped where they lie, so never overwrite their files: {error}")
            yield None
            return
        stack.enter_context(FileLock(folder / OWNER_LOCK))
        # Made under the lock, so a server that is only just starting is not taken for a dead one.
        (folder / "releases").mkdir()
        for other in folder.parent.glob(f"{PREFIX}*/releases"):
            with suppress(OSError):  # which a held lock's Timeout is
                if other.parent.lstat().st_uid == folder.stat().st_uid and other.parent != folder:
                    with FileLock(other.parent / OWNER_LOCK, timeout=0):
                        shutil.rmtree(other.parent)
        yield folder


def _copy(source: Path, target: Path) -> None:
    """Raises ReleaseError unless the copy is whole. The target appears in one step."""
    draft = target.with_name(".draft")

    def copy_and_check(path: Path) -> str:
        copy = draft / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        return release.checksum(release.copy_file(path, copy))

    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        (draft / "id").write_text(release.verify(source, copy_and_check))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class Copies:
    def __init__(self, scratch: Path | None, block_list: BlockList) -> None:
        self._folder, self._block_list = scratch and scratch / "releases", block_list

    def names(self) -> list[str]:
        return [path.parent.name for path in self._folder.glob("[!.]*/id")] if self._folder else []

    def open(self, source: Path, keep: str = "") -> Searcher:
        """The first worker to ask makes the copy. All others but `keep` go; their maps stay readable."""
        if self._folder is None:
            return Searcher(source, self._block_list)
        copy = self._folder / source.name
        try:
            with FileLock(self._folder / ".lock"):
                if not copy.is_dir():
                    _copy(source, copy)
                searcher = Searcher(copy, self._block_list, verified=(copy / "id").read_text())
                for name in set(self.names()) - {source.name, keep}:
                    shutil.rmtree(self._folder / name, ignore_errors=True)
                return searcher
        except OSError as error:
            searcher = Searcher(source, self._block_list)
            log.warning(f"{source} is mapped where it lies, so never overwrite its files: {error}")
            return searcher
