"""Check, with real git and DVC on a small simulated shop, everything that the docs promise of reproduction.

    python benchmarks/reproduction.py

It takes about five nights' worth of start-up time, which is why it is not among the tests.
"""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from clicktower.params import update_params
from clicktower.registry import Registry
from clicktower.tasks.simulate import simulate

SETTINGS = ["model.width=32", "train.epochs=1", "train.warmup_epochs=1", "match.epochs=0"]
ENV = os.environ | {
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
}


def call(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True)
    assert not done.returncode, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def live(shop: Path) -> str | None:
    return Registry(shop / "releases").live()


def check(claim: str, holds: object) -> None:
    assert holds, f"it is not so that {claim}"
    print(f"ok: {claim}", flush=True)


def first_night(root: Path) -> Path:
    simulate(root / "exports", items=200, searches=900)
    call(root, "clicktower", "init", "shop", "--catalog", "exports/catalog.csv", "--clicks", "exports/clicks")
    update_params(root / "shop/params.yaml", SETTINGS)
    call(root / "shop", "dvc", "repro")
    return root / "shop"


def clones(shop: Path) -> None:
    root = shop.parent
    call(root, "git", "clone", shop, "fresh")
    call(root / "fresh", "dvc", "repro")
    check("dvc repro in a fresh clone gives the same release", live(root / "fresh") == live(shop))

    call(root, "git", "clone", shop, "pulled")
    for folder, command in ((shop, "push"), (root / "pulled", "pull")):
        call(folder, "dvc", "remote", "add", "--local", "--default", "store", root / "store")
        call(folder, "dvc", command)
    ran = call(root / "pulled", "dvc", "repro").count("Running stage")
    check(
        "after dvc push and pull, a clone publishes it without training",
        (ran, live(root / "pulled")) == (2, live(shop)),
    )


def experiment(shop: Path) -> None:
    before = live(shop)
    call(shop, "dvc", "exp", "run", "-S", "train.epochs=2")
    check(
        "an experiment publishes nothing",
        [e["id"] for e in Registry(shop / "releases").releases()] == [before],
    )
    check(
        "dvc exp show has it", "train.epochs" in call(shop, "dvc", "exp", "show", "--csv", "--only-changed")
    )
    changed = json.loads(call(shop, "dvc", "metrics", "diff", "--json"))["data/metrics.json"]
    check("dvc metrics diff shows its effect", changed["dense.ndcg@10"]["diff"])
    call(shop, "dvc", "plots", "diff")
    check("dvc plots draws both loss curves", '"rev": "HEAD"' in (shop / "dvc_plots/index.html").read_text())
    call(shop, "git", "checkout", "--", ".")


def rebuilding(shop: Path) -> None:
    exports, trained = shop.parent / "exports", str(live(shop))
    lines = (exports / "catalog.csv").read_text().splitlines(keepends=True)
    (exports / "catalog.csv").write_text("".join(lines[:-3]) + "new" + lines[-1])
    call(shop, "clicktower", "refresh")
    refreshed = str(live(shop))
    shutil.rmtree(exports)
    shutil.rmtree(shop / ".dvc/cache")
    shutil.rmtree(shop / "releases" / refreshed)
    call(shop, "clicktower", "rebuild", refreshed)
    whole = (
        json.loads(call(shop, "clicktower", "search", "sofa", "--json"))["release"] == refreshed != trained
    )
    check("a night and its refresh are rebuilt without the shop's files or DVC's cache", whole)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        workspace = first_night(Path(folder))
        for step in (clones, experiment, rebuilding):
            step(workspace)
