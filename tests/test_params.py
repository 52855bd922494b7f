from pathlib import Path

import pytest

from clicktower.errors import InputError
from clicktower.flows.scaffold import DVC_CONFIG
from clicktower.params import read_settings, update_params, write_params
from clicktower.settings import Settings

ROOT = Path(__file__).parents[1]


@pytest.fixture
def params(tmp_path):
    write_params(tmp_path / "params.yaml", Settings())
    return tmp_path / "params.yaml"


def test_the_repository_is_a_workspace_with_default_settings(params):
    assert read_settings(params) == Settings()
    assert (ROOT / "params.yaml").read_text() == params.read_text()
    assert (ROOT / ".dvc/config").read_text() == DVC_CONFIG.format(no_scm="true")


def test_set_writes_typed_values_and_keeps_comments(params):
    params.write_text("# ours\n" + params.read_text())
    changes = [
        "train.alpha=1",
        "train.learning_rate=1e-2",
        "model.layers=[8, 4]",
        "data.columns.catalog.title=标题",
    ]
    settings = update_params(params, changes)
    assert settings == read_settings(params)
    assert (settings.train.alpha, settings.train.learning_rate, settings.model.layers) == (1, 0.01, (8, 4))
    assert settings.data.columns.catalog == {"title": "标题"}
    assert params.read_text().startswith("# ours\n")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "train.epoch is not a setting; did you mean train.epochs?"),
        ("trian.epochs=3", "trian is not a setting"),
        ("seed.x=1", "seed.x is not a setting"),
        ("train.alpha=1.5", "train.alpha is 1.5"),
        ("train.alpha=.nan", "train.alpha is nan"),
        ("train.loss=mse", "'softmax' or 'hinge'"),
        ("train.epochs=2.5", "train.epochs is 2.5"),
        ("train.epochs=-1", "train.epochs is -1"),
        ("model.heads=0", "model.heads is 0"),
        ("model.heads=true", "model.heads is True"),
        ("model.kind=magic", "model.kind is 'magic'"),
        ("model.kind=transformer", "needs pretrain.model"),
        ("pretrain.epochs=1", "need pretrain.model"),
        ("model={kind: dssm, plain: true}", "plain is for the kind dpsr"),
        ("model={kind: lstm_dssm, layers: [8]}", "takes no layers"),
        ("model={kind: lstm_dssm, max_length: 61}", "at most 60 words"),
        ("train.hard_ranks=[500, 101]", "a first rank and a last"),
        ("model=", "model is None"),
        ("prepare.test_share=0.9", "add up to less than 1"),
        ("data.timezone=Mars/Base", "expected a time zone"),
        ("data.columns.catalog.sku=id", "data.columns.catalog.sku"),
        ("train.epochs", "KEY=VALUE"),
        ("train.loss=[", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_refused_and_the_file_left_alone(params, assignment, message):
    before = params.read_bytes()
    with pytest.raises(InputError) as refusal:
        update_params(params, ["seed=5", assignment])
    assert message in str(refusal.value)
    assert params.read_bytes() == before


@pytest.mark.parametrize(
    "content", [b"", b"- a", b"seed: [", b"seed: 1\nseed: 2", b"# \xd6\xd0\nseed: 1", b"1: 2"]
)
def test_a_broken_file_is_refused(params, content):
    params.write_bytes(content)
    with pytest.raises(InputError):
        read_settings(params)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_notepad_with_settings_left_out_is_completed(params, encoding):
    params.write_text("seed: 7\r\ntrain:\r\n  epochs: 2\r\n", encoding=encoding)
    settings = update_params(params, [])
    assert (settings.seed, settings.train.epochs) == (7, 2)
    assert "min_skips: 5" in params.read_text()
