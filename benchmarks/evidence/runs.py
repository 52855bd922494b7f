"""Every run behind the page, the most important first."""

from dataclasses import dataclass
from typing import Any

REAL = ("taobao", "homedepot", "bestbuy")
SIMULATED = "simulated"
# Whose test queries ask for things that a shop does not sell.
STRANGERS = {"homedepot": "bestbuy", "bestbuy": "homedepot"}


@dataclass(frozen=True)
class Run:
    set_name: str
    name: str
    settings: tuple[str, ...] = ()  # as `clicktower run --set` takes them
    preset: str | None = None
    clicks: int | None = None  # train on only the first so many
    labels: bool = True
    unsold: str = ""  # items whose title has one of these characters leave the catalog
    modes: tuple[str, ...] = ("dense", "hybrid")
    deep: tuple[str, ...] = ()  # the modes ranked to depth 1,000 and not 100
    cutoff: bool = False  # measure the relevance cut-off too
    peer: bool = False

    @property
    def key(self) -> str:
        return f"{self.set_name}/{self.name}"


def on(sets: str, name: str, *settings: str, **options: Any) -> list[Run]:
    return [Run(set_name, name, settings, **options) for set_name in sets.split()]


ALL = " ".join(REAL)
MODES = ("dense", "hybrid", "bm25")
DENSE = ("dense",)
LSTM = "model.kind=lstm_dssm"
# One epoch with 64 negatives, as the tuned peers have.
TRANSFORMER = ("model.kind=transformer", "train.epochs=1", "train.catch_up_epochs=0", "train.negatives=64")
CHINESE_BERT = "google-bert/bert-base-chinese"
ENGLISH_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# A run whose settings turn out to be the defaults is not trained again: it takes the default's result.
RUNS = [
    *on(ALL, "default", modes=MODES, deep=MODES, cutoff=True),
    *on("simulated", "default"),
    *on("bestbuy taobao homedepot", "dpsr-paper", preset="dpsr-paper", deep=DENSE),
    *on("bestbuy taobao homedepot", "dssm", "model.kind=dssm", deep=DENSE),
    *on("bestbuy taobao", "lstm-dssm", LSTM, deep=DENSE),
    *on("simulated", "personal-none", "model.personal=none"),
    *on("simulated", "personal-profile", "model.personal=profile"),
    *on("simulated", "personal-history", "model.personal=history"),
    *on("bestbuy simulated", "heads-1", "model.heads=1"),
    *on("bestbuy simulated", "heads-2", "model.heads=2"),
    *on("bestbuy simulated", "heads-3", "model.heads=3"),
    *on("bestbuy simulated", "heads-4", "model.heads=4"),
    *on("bestbuy taobao", "softmax", "train.loss=softmax"),
    *on("bestbuy taobao", "hinge", "train.loss=hinge"),
    *on(ALL, "clicks-0", clicks=0, labels=False, modes=("hybrid",)),
    *on(ALL, "clicks-100", clicks=100, labels=False, modes=("hybrid",)),
    *on(ALL, "clicks-2000", clicks=2000, labels=False, modes=("hybrid",)),
    *on("bestbuy taobao", "alpha-0", "train.alpha=0"),
    *on("bestbuy", "alpha-25", "train.alpha=0.25"),
    *on("bestbuy taobao", "alpha-50", "train.alpha=0.5"),
    *on("bestbuy", "alpha-75", "train.alpha=0.75"),
    *on("bestbuy taobao", "alpha-100", "train.alpha=1"),
    *on("simulated", "no-skips", "mine.min_skips=1000000000"),
    *on("simulated", "no-labels", labels=False),
    *on("homedepot", "no-labels", labels=False, deep=DENSE),
    *on("bestbuy taobao", "model-negatives-off", "train.hard_negatives=0"),
    *on("bestbuy taobao", "model-negatives-on", "train.hard_negatives=2"),
    *on("taobao", "unsold", unsold="鞋茶灯", modes=(), cutoff=True),
    *on("taobao", "lstm-dssm-bert", LSTM, f"pretrain.model={CHINESE_BERT}"),
    *on("homedepot", "lstm-dssm", LSTM, deep=DENSE),
    *on(ALL, "static", peer=True),
    *on("bestbuy homedepot", "transformer", *TRANSFORMER, f"pretrain.model={ENGLISH_MINILM}", deep=DENSE),
    *on("taobao", "transformer", *TRANSFORMER, f"pretrain.model={MULTILINGUAL_MINILM}", deep=DENSE),
    *on("bestbuy homedepot taobao", "minilm", peer=True),
    *on("taobao", "bert-base", peer=True),
]
BY_KEY = {run.key: run for run in RUNS}
