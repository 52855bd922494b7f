"""The page's tables, in Markdown."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from benchmarks.evidence.metrics import Estimate, estimate
from benchmarks.evidence.runs import BY_KEY
from benchmarks.evidence.scores import AUC, NDCG, RECALL, TOP_1, TOP_10, Scores, System

MISSING = "missing"
HYBRID, DENSE, BM25 = System("default", "hybrid"), System("default"), System("default", "bm25")
OURS = {
    "default, hybrid": HYBRID,
    "default, dense": DENSE,
    "DPSR as in the paper": System("dpsr-paper"),
    "DSSM": System("dssm"),
    "LSTM-DSSM": System("lstm-dssm"),
    "transformer": System("transformer"),
}
OTHERS = {
    "BM25": BM25,
    "peer: static": System("static"),
    "peer: MiniLM": System("minilm"),
    "peer: BERT-base": System("bert-base"),
}
SLICED = ("BM25", "default, hybrid", "default, dense", "peer: static", "peer: MiniLM")
FEW_CLICKS = {"0": "clicks-0", "100": "clicks-100", "2,000": "clicks-2000", "all": "default"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def cell(value: Estimate | None, form: str = ".3f") -> str:
    if value is None:
        return MISSING
    if value.low is None:
        return f"{value.mean:{form}} †"
    return f"{value.mean:{form}} [{value.low:{form}}, {value.high:{form}}]"


def change(value: Estimate | None) -> str:
    return cell(value, "+.3f")


def planned(scores: Scores, run: str) -> bool:
    return f"{scores.name}/{run}" in BY_KEY


def systems(scores: Scores) -> dict[str, System]:
    return {label: system for label, system in (OURS | OTHERS).items() if planned(scores, system.run)}


def _cost(scores: Scores, system: System) -> str:
    if system == BM25:
        return ""
    seconds = scores.seconds(system.run, "pipeline_cpu_seconds" if system == HYBRID else "cpu_seconds")
    return MISSING if seconds is None else f"{seconds:,.0f}" + " †" * (system.run in scores.reported)


def quality(scores: Scores) -> str:
    def against(system: System, other: System) -> str:
        if system == other:
            return ""
        return "†" if system.run in scores.reported else change(scores.gain(system, other))

    return table(
        ["system", NDCG, RECALL, f"{NDCG} less BM25's", f"{NDCG} less default dense's", "CPU seconds"],
        (
            [
                label,
                *(cell(scores.mean(system, metric)) for metric in (NDCG, RECALL)),
                *(against(system, other) for other in (BM25, DENSE)),
                _cost(scores, system),
            ]
            for label, system in systems(scores).items()
        ),
    )


def other_hybrids(sets: Sequence[Scores]) -> str:
    return table(
        ["towers in the hybrid", *(scores.name for scores in sets)],
        (
            [label, *(change(scores.gain(System(system.run, "hybrid"), BM25)) for scores in sets)]
            for label, system in OURS.items()
            if system.run != "default"
        ),
    )


def gains_by_clicks(scores: Scores, metric: str = NDCG) -> dict[str, Estimate | None]:
    return {clicks: scores.gain(System(run, "hybrid"), BM25, metric) for clicks, run in FEW_CLICKS.items()}


def few_clicks(sets: Sequence[Scores]) -> str:
    return table(
        ["set", "hybrid less BM25", *(f"{clicks} clicks" for clicks in FEW_CLICKS)],
        (
            [scores.name, metric, *map(change, gains_by_clicks(scores, metric).values())]
            for scores in sets
            for metric in (NDCG, RECALL)
        ),
    )


def paper(sets: Sequence[Scores]) -> str:
    return table(
        ["set", "system", TOP_1, TOP_10, AUC],
        (
            [
                scores.name,
                label,
                *(cell(scores.mean(system, metric)) for metric in (TOP_1, TOP_10)),
                "" if scores.judged and not scores.judged.labelled.any() else cell(scores.mean(system, AUC)),
            ]
            for scores in sets
            for label, system in systems(scores).items()
            if system.run not in scores.reported
        ),
    )


def _query_slices(scores: Scores) -> dict[str, np.ndarray | None]:
    judged = scores.judged
    tail = ~judged.head & ~judged.unseen
    searches = {
        "head": judged.head,
        "tail": tail,
        "unseen": judged.unseen,
        "model number": judged.model_number,
    }
    return {name: chosen[judged.search] for name, chosen in searches.items()}


def _answer_slices(scores: Scores) -> dict[str, np.ndarray | None]:
    ranks = scores.array(*BM25)
    missed = None if ranks is None else (ranks == 0) | (ranks > 100)
    return {"unclicked items": scores.judged.unclicked, "missed by BM25": missed}


def slices(sets: Sequence[Scores], of_answers: bool) -> str:
    """nDCG@10 on slices of the queries, or Recall@100 on slices of the answers. Empty ones are left out."""
    metric, divide = (RECALL, _answer_slices) if of_answers else (NDCG, _query_slices)
    rows = []
    for scores in sets:
        for name, chosen in (divide(scores) if scores.judged else {MISSING: None}).items():
            if chosen is None:
                rows.append([scores.name, name, *[MISSING] * (1 + len(SLICED))])
            elif (among := chosen & scores.judged.answers).any():
                queries = len(np.unique(scores.judged.query[scores.judged.search[among]]))
                cells = (cell(scores.mean((OURS | OTHERS)[label], metric, among)) for label in SLICED)
                rows.append([scores.name, name, f"{queries:,}", *cells])
    return table(["set", "slice", "queries", *SLICED], rows)


def cutoff_cost(sets: Sequence[Scores]) -> str:
    cut = System("default", "cutoff")
    return table(
        ["set", f"change in {NDCG}", f"change in {RECALL}"],
        (
            [scores.name, *(change(scores.gain(cut, HYBRID, metric)) for metric in (NDCG, RECALL))]
            for scores in sets
        ),
    )


def cutoff_results(sets: Sequence[Scores]) -> str:
    rows = []
    for scores in sets:
        for kind in ("sold", "unsold"):
            counts = scores.array("unsold" if planned(scores, "unsold") else "default", f"results.{kind}")
            if counts is None:
                rows.append([scores.name, kind, *[MISSING] * 4])
                continue
            each = np.arange(len(counts))
            shares = (cell(estimate(1.0 * chosen, each), ".0%") for chosen in (counts == 0, counts < 10))
            rows.append(
                [scores.name, kind, f"{len(counts):,}", cell(estimate(1.0 * counts, each), ".1f"), *shares]
            )
    return table(["shop", "queries for things", "queries", "results, of 100", "none", "under ten"], rows)


def study(sets: Sequence[Scores], runs: Mapping[str, str], also: Sequence[str] = (RECALL,)) -> str:
    """Each run against the first, on the sets that have both. `also` are further metrics of dense search."""
    first = next(iter(runs.values()))
    rows = []
    for scores in sets:
        for label, run in runs.items():
            if planned(scores, first) and planned(scores, run):
                cells = [
                    cell(scores.mean(System(run, mode), metric))
                    if run == first
                    else change(scores.gain(System(run, mode), System(first, mode), metric))
                    for mode, metric in (
                        ("dense", NDCG),
                        *(("dense", metric) for metric in also),
                        ("hybrid", NDCG),
                    )
                ]
                rows.append([scores.name, label, *cells])
    return table(
        ["set", "", f"dense {NDCG}", *(f"dense, {metric}" for metric in also), f"hybrid {NDCG}"], rows
    )


def senses(scores: Scores, runs: Mapping[str, str]) -> str:
    def by_head(run: str) -> str:
        counts = scores.array(run, "senses")
        return MISSING if counts is None else " · ".join(f"{phones} / {fruit}" for phones, fruit in counts)

    return table(
        ["heads", "phones / fruit in each head's top ten"],
        ([label, by_head(run)] for label, run in runs.items()),
    )
