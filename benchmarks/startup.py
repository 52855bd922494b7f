"""What `clicktower run` costs beyond its work, on a tiny simulated shop: `python benchmarks/startup.py`"""

import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from clicktower.tasks.simulate import simulate

CLICKTOWER = Path(sysconfig.get_path("scripts")) / "clicktower"
TINY = ("--set=model.width=32", "--set=train.epochs=1", "--set=train.warmup_epochs=1")
REPEATS = 3


def seconds(folder: Path, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([CLICKTOWER, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def up_to_date(shop: Path) -> float:
    return statistics.median(seconds(shop, "run") for _ in range(REPEATS))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, shop = Path(name), Path(name) / "shop"
        simulate(folder / "raw", items=300, searches=1600)
        seconds(folder, "init", "shop", "--catalog=raw/catalog.csv", "--clicks=raw/clicks")
        print(f"first run, private server        {seconds(shop, 'run', *TINY):5.1f} s")
        print(f"up to date, private server       {up_to_date(shop):5.1f} s")
        command = [CLICKTOWER, "schedule", "--port=0", "--cron=0 2 29 2 *"]
        with subprocess.Popen(
            command, cwd=shop, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as schedule:
            try:
                schedule.stdout.readline()  # once its server answers
                print(f"up to date, `schedule`'s server  {up_to_date(shop):5.1f} s")
            finally:
                schedule.terminate()


if __name__ == "__main__":
    main()
