"""The page: template.md with its tables and plots filled in from the kept results."""

from collections.abc import Mapping
from pathlib import Path
from string import Template

from benchmarks.evidence import plots, tables
from benchmarks.evidence.runs import REAL, SIMULATED
from benchmarks.evidence.scores import AUC, LURES, NDCG, POPULARITY, RECALL, RELEVANT, Scores, System

TEMPLATE = Path(__file__).with_name("template.md")

# Each study's runs by the label of their row. The rest are compared with the first.
HEADS = {str(heads): f"heads-{heads}" for heads in (1, 2, 3, 4)}
ALPHA = {f"{percent / 100:g}": f"alpha-{percent}" for percent in (0, 25, 50, 75, 100)}
LOSS = {"softmax": "softmax", "hinge": "hinge"}
START = {"random start": "lstm-dssm", "BERT start": "lstm-dssm-bert"}
SKIPS = {"without skips": "no-skips", "with skips": "default"}
LABELS = {"without labels": "no-labels", "with labels": "default"}
MODEL_NEGATIVES = {"without": "model-negatives-off", "with": "model-negatives-on"}
PERSONAL = {kind: f"personal-{kind}" for kind in ("none", "profile", "history")}


def _gains(scores: Scores, runs: Mapping[str, str], metric: str, mode: str = "dense") -> plots.Points:
    first = System(next(iter(runs.values())), mode)
    return {
        label: scores.gain(System(run, mode), first, metric)
        for label, run in runs.items()
        if tables.planned(scores, run)
    }


def draw(folder: Path, sets: Mapping[str, Scores]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    quality = {
        name: {label: sets[name].mean(system) for label, system in tables.systems(sets[name]).items()}
        for name in REAL
    }
    plots.plot_systems(folder / "quality.svg", quality, set(tables.OTHERS), NDCG)
    clicks = {f"{name}\nhybrid {NDCG} less BM25's": tables.gains_by_clicks(sets[name]) for name in REAL}
    plots.plot_steps(folder / "clicks.svg", clicks, "training clicks")
    heads = {
        f"{name}\nchange in {mode} {NDCG}": _gains(sets[name], HEADS, NDCG, mode)
        for name in ("bestbuy", SIMULATED)
        for mode in ("dense", "hybrid")
    }
    plots.plot_steps(folder / "heads.svg", heads, "model.heads")
    alpha = {
        f"{name}\nchange in {title}": _gains(sets[name], ALPHA, metric)
        for name in ("bestbuy", "taobao")
        for title, metric in ((f"dense {NDCG}", NDCG), ("popularity", POPULARITY))
    }
    plots.plot_steps(folder / "alpha.svg", alpha, "train.alpha")


def write_page(kept: Path, docs: Path) -> Path:
    sets = {name: Scores(kept, name) for name in (*REAL, SIMULATED)}
    real, simulated, truth = [sets[name] for name in REAL], [sets[SIMULATED]], (RELEVANT, LURES)
    parts = {name: tables.quality(sets[name]) for name in REAL} | {
        "other_hybrids": tables.other_hybrids(real),
        "few_clicks": tables.few_clicks(real),
        "paper": tables.paper(real),
        "query_slices": tables.slices(real, of_answers=False),
        "answer_slices": tables.slices(real, of_answers=True),
        "cutoff_cost": tables.cutoff_cost(real),
        "cutoff_results": tables.cutoff_results(real),
        "heads": tables.study(real + simulated, HEADS),
        "senses": tables.senses(sets[SIMULATED], HEADS),
        "alpha": tables.study(real, ALPHA, (POPULARITY,)),
        "loss": tables.study(real, LOSS),
        "start": tables.study([sets["taobao"]], START),
        "model_negatives": tables.study(real, MODEL_NEGATIVES),
        "skips": tables.study(simulated, SKIPS, truth),
        "labels": tables.study(real, LABELS, (RECALL, AUC)),
        "simulated_labels": tables.study(simulated, LABELS, truth),
        "personal": tables.study(simulated, PERSONAL, (RELEVANT,)),
    }
    draw(docs / "evidence", sets)
    page = docs / "evidence.md"
    page.write_text(Template(TEMPLATE.read_text(encoding="utf-8")).substitute(parts), encoding="utf-8")
    return page
