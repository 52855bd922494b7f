"""What an earlier version left on disk. If these fail, read the old format; do not make the fixture again."""

import tarfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from shops import QUICK, ids, run_stages

from clicktower import Searcher
from clicktower.params import read_settings
from clicktower.registry import Registry
from clicktower.tasks import STAGES
from clicktower.tasks.refresh import refresh
from clicktower.tasks.releasing.switching import rollback
from clicktower.workspace import Workspace


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).parent / "fixtures" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Workspace(tmp_path)


@pytest.mark.parametrize("number", [0, 1])
def test_its_releases_search(old, number):
    searcher = Searcher.open(old.releases / Registry(old.releases).releases()[number]["id"])
    assert ids(searcher.search("beaker", 1)) == ids(searcher.search("beaker", 1, user="u0")) == ["012"]
    assert ids(searcher.search("rtx 3090 显卡 11", 1, "bm25")) == ["011"]
    assert len(searcher.search("连衣裙", 5, "dense")) == 5
    assert "001" not in ids(searcher.search("lamp", 30))
    assert all("sofa" in result.title for result in searcher.search("couch", 3))
    assert ids(searcher.search("mug", filters={"in_stock": False})) == ["006"]


def test_its_workspace_rolls_back_refreshes_and_publishes(old):
    settings, (refreshed, trained) = read_settings(old.params), Registry(old.releases).releases()
    assert tuple(YAML().load(old.root / "dvc.yaml")["stages"]) == STAGES
    assert refresh(old, settings) is None
    run_stages(old, data=settings.data, **QUICK)
    assert Registry(old.releases).live() not in (refreshed["id"], trained["id"])
    rollback(old, trained["id"])
    assert "023" in Searcher.open(old.root)
    refresh(old, settings)
    assert "023" not in Searcher.open(old.root)
