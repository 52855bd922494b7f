"""Time and memory of the file exports, on this workspace's live release with its items repeated.

The vectors are random and kept as a large catalog's are, in 8 bits. Files are mapped into memory, so the
figure to watch is anonymous memory, which Linux reports.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import faiss
import numpy as np
import psutil
import pyarrow as pa

from clicktower import release
from clicktower.tasks.export.source import Source
from clicktower.tasks.prepare.titles import pack_catalog
from clicktower.vectors import INDEX_FILE, TUNING_FILE
from clicktower.workspace import Workspace

BLOCK = 10_000


def enlarge(source: Source, items: int, workspace: Workspace) -> str:
    folder = shutil.copytree(source.folder, workspace.releases / "draft", copy_function=shutil.copyfile)
    titles = source.catalog.cells(np.arange(items) % len(source.catalog), 1)
    table = pa.table({"item_id": list(map(str, range(items))), "title": titles, "group_id": [""] * items})
    pack_catalog(table).save(folder / release.CATALOG)
    index = faiss.index_factory(source.width, "SQ8", faiss.METRIC_INNER_PRODUCT)
    vectors = np.random.default_rng(0).standard_normal((BLOCK, source.width), np.float32) / source.width**0.5
    index.train(vectors)
    codes = index.sa_encode(vectors)
    for start in range(0, items, BLOCK):
        index.add_sa_codes(codes[: items - start])
    faiss.write_index(index, str(folder / release.VECTORS / INDEX_FILE))
    (folder / release.VECTORS / TUNING_FILE).write_text('{"parameters": {}}')
    workspace.params.touch()
    return folder.rename(folder.with_name(release.seal(folder))).name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["parquet", "opensearch"])
    parser.add_argument("--items", type=int, default=1_000_000)
    arguments = parser.parse_args()
    source = Source.open(Workspace.here())
    with tempfile.TemporaryDirectory() as name:
        workspace = Workspace(Path(name))
        large = enlarge(source, arguments.items, workspace)
        for target in arguments.targets:
            start, peak, cpu = time.perf_counter(), 0, 0.0
            command = ["clicktower", "export", target, "--release", large]
            process = psutil.Popen(command, cwd=name, stdout=subprocess.DEVNULL)
            while process.poll() is None:
                with suppress(OSError, psutil.Error):
                    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peak, cpu = max(peak, int(found[1]) if found else 0), sum(process.cpu_times()[:2])
                time.sleep(0.1)
            if process.returncode:
                raise SystemExit(process.returncode)
            size = sum(path.stat().st_size for path in workspace.exports.rglob("*"))
            print(
                f"{target}: {arguments.items:,} items of width {source.width}, {size / 1e9:.2f} GB in "
                f"{time.perf_counter() - start:.0f} s ({cpu:.0f} s of CPU), "
                f"at most {peak / 1024:.0f} MB of anonymous memory"
            )
            shutil.rmtree(workspace.exports)


if __name__ == "__main__":
    main()
