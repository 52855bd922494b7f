"""`clicktower validate` on a log in CSV that it has never seen, from starting the command to its end."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.million import bandwidth
from clicktower.workspace import Workspace


def measure(catalog: Path, log: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=log.parent) as shop:
        init = ["clicktower", "init", shop, "--catalog", catalog, "--clicks", log]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        start = time.perf_counter()
        subprocess.run(["clicktower", "validate"], cwd=shop, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        report = json.loads((Workspace(Path(shop)).state / "validate" / "report.json").read_text())
    clicks, size = report["tables"]["clicks"], sum(file.stat().st_size for file in log.iterdir())
    rate = bandwidth()
    return {
        "value": clicks["read"] / seconds,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
        "settings": {"rows": clicks["read"], "cache": "empty"},
        "quality": {"kept": clicks["kept"]},
        "limit": {
            "value": clicks["read"] * rate / size,
            "share": size / rate / seconds,
            "method": f"The log is {size / 1e6:.0f} MB, and one core reads {rate / 1e9:.0f} GB/s.",
        },
    }


if __name__ == "__main__":
    print(json.dumps(measure(*map(Path, sys.argv[1:]))))
