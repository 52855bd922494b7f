import shutil

import pytest
from hypothesis import settings
from inputs import ITEMS, Shop
from servers import serving
from shops import publish_mug_shop, run_stages

from clicktower.params import write_params
from clicktower.settings import Settings
from clicktower.tasks.simulate import simulate
from clicktower.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The flow's tests take as long as all the rest, so one worker starts on them at once."""
    items.sort(key=lambda item: item.path.name != "test_flow.py")


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The default simulated shop, published with default settings, and its truth. Not to be changed."""
    root = tmp_path_factory.mktemp("simulated")
    truth = simulate(root / "data" / "raw")
    return run_stages(Workspace(root)), truth


@pytest.fixture(scope="session")
def mug_shop(tmp_path_factory):
    """A small, personalised shop with fields, labels and synonyms. Not to be changed."""
    return publish_mug_shop(tmp_path_factory.mktemp("mugs"))


@pytest.fixture(scope="session")
def server(mug_shop, tmp_path_factory):
    """A client of a server with labelling on, in a copy of the mug shop that is its `root`."""
    root = shutil.copytree(mug_shop.root, tmp_path_factory.mktemp("served") / "shop")
    write_params(root / "params.yaml", Settings())
    with serving(root, "--label") as client:
        client.root = root
        yield client


@pytest.fixture
def simulated_copy(simulated, tmp_path):
    return Workspace(shutil.copytree(simulated[0].root, tmp_path / "shop"))


@pytest.fixture
def empty(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def shop(empty):
    """With a catalog of two items, A and B."""
    return empty.write("catalog/items.csv", ITEMS)
