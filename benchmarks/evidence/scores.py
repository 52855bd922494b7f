"""Estimates read from the kept results. Whatever was not measured is None."""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.evidence import metrics, results
from benchmarks.evidence.judgements import Judgements
from benchmarks.evidence.metrics import Estimate

NDCG, RECALL, TOP_1, TOP_10, AUC = "nDCG@10", "Recall@100", "Top-1", "Top-10", "AUC"
POPULARITY, RELEVANT, LURES = "clicks per item in top 10", "relevant in top 10", "lures in top 10"
OF_ANSWERS = {
    NDCG: metrics.ndcg,
    RECALL: metrics.recall,
    TOP_1: partial(metrics.sampled_top, k=1),
    TOP_10: partial(metrics.sampled_top, k=10),
}
# Counted by the run itself, for each search: the array's name, and what to divide it by.
COUNTED = {POPULARITY: ("clicks", 10), RELEVANT: ("relevant", 1), LURES: ("lures", 1)}


class System(NamedTuple):
    run: str
    mode: str = "dense"


def read_reported(folder: Path) -> dict[str, dict[str, float]]:
    """Figures that were measured once, with no record of each query, by the key of their run."""
    path = folder / "reported.json"
    return json.loads(path.read_text()) if path.exists() else {}


class Scores:
    """The results of one set."""

    def __init__(self, folder: Path, set_name: str) -> None:
        self.name = set_name
        self.runs = {path.stem: results.load(path) for path in (folder / set_name).glob("*.npz")}
        self.judged = Judgements(**self.runs.pop("judgements")) if "judgements" in self.runs else None
        for run, result in self.runs.items():
            if self.judged is None or result["checksum"] != self.judged.checksum:
                raise SystemExit(
                    f"{set_name}/{run} was scored on other judgements than {folder / set_name} holds. "
                    "Delete it and run it again, or keep results for other data in another folder."
                )
        self.reported = {
            key.split("/")[1]: figures
            for key, figures in read_reported(folder).items()
            if key.startswith(f"{set_name}/") and key.split("/")[1] not in self.runs
        }

    def array(self, run: str, name: str) -> np.ndarray | None:
        return self.runs.get(run, {}).get(name)

    def seconds(self, run: str, name: str = "cpu_seconds") -> float | None:
        return self.reported[run].get(name) if run in self.reported else self.array(run, name)

    def _values(self, system: System, metric: str, among: np.ndarray | None) -> np.ndarray | None:
        if metric in COUNTED:
            name, divisor = COUNTED[metric]
            counts = self.array(system.run, f"{system.mode}.{name}")
            return None if counts is None else np.where(self.judged.labelled, np.nan, counts / divisor)
        ranks = self.array(*system)
        if ranks is None:
            return None
        if metric == AUC:
            return metrics.auc(self.judged, ranks)
        return OF_ANSWERS[metric](self.judged, ranks, self.judged.answers if among is None else among)

    def mean(self, system: System, metric: str = NDCG, among: np.ndarray | None = None) -> Estimate | None:
        if among is None and metric in self.reported.get(system.run, {}):
            return Estimate(self.reported[system.run][metric])
        values = self._values(system, metric, among)
        return None if values is None else metrics.estimate(values, self.judged.query)

    def gain(self, system: System, over: System, metric: str = NDCG) -> Estimate | None:
        ours, theirs = self._values(system, metric, None), self._values(over, metric, None)
        return None if ours is None or theirs is None else metrics.estimate(ours - theirs, self.judged.query)
