"""Small shops for tests, and the stages run in this process."""

import csv
import importlib
import shutil

from pydantic import TypeAdapter

from clicktower.settings import Settings
from clicktower.tasks import STAGES
from clicktower.workspace import Workspace

# Narrow towers and few steps, for tests that are not about quality.
QUICK = {"model": {"width": 32}, "train": {"warmup_epochs": 1, "epochs": 1, "negatives": 64}}


def write_table(path, rows, header):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_shop(root, catalog, clicks, labels=(), *, catalog_header="item_id,title", header="query,item_id"):
    raw = root / "data" / "raw"
    write_table(raw / "catalog.csv", catalog, catalog_header)
    write_table(raw / "clicks" / "log.csv", clicks, header)
    write_table(raw / "labels" / "labels.csv", labels, "query,item_id,label")
    (raw / "users").mkdir(exist_ok=True)
    return Workspace(root)


def run_stages(workspace, first="validate", last="publish", **sections):
    settings = TypeAdapter(Settings).validate_python(sections)
    for stage in STAGES[STAGES.index(first) : STAGES.index(last) + 1]:
        shutil.rmtree(workspace.stage(stage), ignore_errors=True)
        importlib.import_module(f"clicktower.tasks.{stage}").run(workspace, settings)
    return workspace


MARKUP = '台灯 <img src=x onerror="document.title=1"> <b>lamp</b> &amp; co'


def publish_mug_shop(root):
    """600 mugs and 22 lamps. Item n's colour goes by n % 3, and it is in stock where n % 4 is 0."""

    def row(kind, n, title, brand="Acme", group=""):
        return (
            f"{kind}{n}",
            title,
            brand,
            group,
            ("red", "green", "blue")[n % 3],
            "FALSE" if n % 4 else "TRUE",
        )

    catalog = [row("mug", n, f"mug {n}") for n in range(600) if n % 50]
    catalog += [row("mug", n, f"tall stoneware mug {n} with lid", "Rare") for n in range(0, 600, 50)]
    catalog += [row("lamp", n, f"台灯 lamp {n}" if n else MARKUP) for n in range(20)]
    catalog += [row("lamp", n, f"台灯 lamp {n}", group="twins") for n in (20, 21)]
    clicks = [
        (f"2026-03-01 09:{n:02}", f"u{n % 6}", kind, f"{kind}{n % 12 + 1}")
        for n in range(60)
        for kind in ("mug", "lamp")
    ]
    workspace = write_shop(
        root,
        catalog,
        clicks,
        catalog_header="item_id,title,brand,group_id,colour,In Stock",
        header="timestamp,user_id,query,item_id",
    )
    labels = [("mug", "lamp1", 1, "bad_case"), ("mug", "mug9", 0, "bad_case")]
    write_table(root / "data/raw/labels/labels.csv", labels, "query,item_id,label,source")
    (root / "synonyms.txt").write_text("cup => mug\n")
    model = {**QUICK["model"], "heads": 2, "personal": "history"}
    return run_stages(workspace, data={"synonyms": "synonyms.txt"}, model=model, train=QUICK["train"])


def ids(results):
    return [result.item_id for result in results]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
