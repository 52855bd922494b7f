"""Every kind of towers on a GPU, against the CPU. These need only what the train stage imports."""

import copy

import numpy as np
import pytest
import torch
from teams import on_ranks

from clicktower.models.personal import PersonalTower
from clicktower.models.transformer import Transformer
from clicktower.readers import Markers
from clicktower.settings import Settings
from clicktower.tasks.examples import Examples
from clicktower.tasks.tables import IN_BRAND, Clicks, Supervision, Texts, Visits, Vocabulary
from clicktower.tasks.team import ALONE
from clicktower.tasks.towers import embed_items, load_towers, new_towers, placed, save_towers
from clicktower.tasks.train.objective import batch_loss
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

SIZE, ROWS = 300, 200
KINDS = {
    "dpsr": ({}, {}),
    "heads": ({"heads": 3, "layers": (16,)}, {}),
    "hinge": ({}, {"loss": "hinge"}),
    "plain": ({"plain": True, "layers": (16,)}, {"loss": "hinge"}),
    "personal": ({"personal": "history"}, {}),
    "dssm": ({"kind": "dssm"}, {}),
    "lstm_dssm": ({"kind": "lstm_dssm"}, {}),
    "transformer": ({"kind": "transformer"}, {}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)
VOCABULARY = Vocabulary(
    np.arange(ROWS, dtype=np.uint64),
    np.arange(ROWS, dtype=np.int32),
    np.zeros(ROWS, np.uint8),
    np.ones(ROWS, np.float32),
    np.ones(ROWS, bool),
)
ITEMS = Texts(
    np.arange(SIZE + 1) * 6,
    np.random.default_rng(0).integers(3, ROWS, size=SIZE * 6, dtype=np.int32),
    np.tile(np.array([0, 1, 2, 3, 4, IN_BRAND], np.uint8), SIZE),
)
QUERIES = ITEMS.keep(ITEMS.positions < 2)


def shop(kind, device, precision="float32"):
    """Towers, and a sampler in which query i is the start of item i."""
    model, train = KINDS[kind]
    settings = Settings(
        pretrain={"model": "unread"},
        model=model | {"width": 32},
        train=train | {"device": device, "precision": precision},
    ).filled()
    torch.manual_seed(0)
    if kind == "transformer":
        import transformers

        config = transformers.BertConfig(
            vocab_size=ROWS,
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        towers = Transformer(transformers.BertModel(config), Markers([1], [2], 0), settings.model)
    else:
        towers = new_towers(VOCABULARY, settings.model)
    rows, ones, visits = np.arange(SIZE), np.ones(SIZE), None
    if kind == "personal":
        towers.personal = PersonalTower(32, 2)
        visits = Visits(rows, rows, rows[:, None] % 3, (rows - 3).clip(0), rows, rows)
    mined = Supervision(rows[:9], rows[9:18], np.zeros(9, bool), np.ones(9, bool))
    examples = Examples(Clicks(rows, rows, ones, ones), mined, rows, SIZE, 3.0)
    sampler = Sampler(examples, QUERIES, ITEMS, settings.train, 0, visits)
    if visits:
        sampler.shoppers.refresh(lambda rows: embed_items(towers, ITEMS.take(rows)).cpu().numpy())
    return placed(towers, settings.train).train(), sampler, settings


def step(towers, batch, settings, team=ALONE):
    towers = copy.deepcopy(towers)
    loss = batch_loss(towers, batch, settings.train, team)
    loss.backward()
    team.add_gradients(towers.parameters())
    gradients = [part.grad.to_dense().flatten() for part in towers.parameters() if part.grad is not None]
    return team.add_up(loss.detach()).item(), torch.cat(gradients).cpu()


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


@every_kind
def test_a_step_gives_the_cpus_loss_and_gradients(kind):
    found = []
    for device, precision in (("cpu", "float32"), ("cuda", "float32"), ("cuda", "bfloat16")):
        towers, sampler, settings = shop(kind, device, precision)
        found.append(step(towers, sampler.click_batch(np.arange(SIZE)), settings))
    (loss, gradients), (single_loss, single), (mixed_loss, mixed) = found
    assert (single_loss, mixed_loss) == (pytest.approx(loss, 1e-3), pytest.approx(loss, 0.02))
    assert distance(single, gradients) < 0.005
    # The lower bound shows that bfloat16 was really used.
    assert 1e-5 < distance(mixed, single) < 0.1


@every_kind
def test_two_ranks_get_the_gradients_of_one(kind):
    towers, sampler, settings = shop(kind, "cuda")
    batch = sampler.click_batch(np.arange(SIZE))

    def work(team):
        # Or both ranks' backward passes would queue for the GPU's one autograd thread.
        with torch.autograd.set_multithreading_enabled(False):
            return step(towers, batch, settings, team)[1]

    for found in on_ranks(2, work):
        assert distance(found, work(ALONE)) < 0.005


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "transformer"])
def test_towers_trained_on_a_gpu_load_on_either_device(kind, tmp_path):
    towers, sampler, settings = shop(kind, "cuda")
    Trainer(towers, settings.train).fit("epoch", sampler, 1)
    save_towers(towers, VOCABULARY, settings.model, tmp_path)
    for loaded in (load_towers(tmp_path), placed(load_towers(tmp_path), settings.train)):
        assert distance(embed_items(loaded, ITEMS).cpu(), embed_items(towers, ITEMS).cpu()) < 0.005
