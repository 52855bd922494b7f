"""Where a pretrained model comes from. Importing this loads neither torch nor transformers."""

from importlib.util import find_spec
from pathlib import Path

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.workspace import Workspace

# The parts of the pretrain stage's output, beside the tokeniser.
ENCODER, PIECE_VECTORS = "encoder", "piece_vectors.npy"


def require_transformers() -> None:
    if find_spec("transformers") is None:
        raise InputError(
            "pretrain.model needs the transformers library. In a clone of clicktower, run: "
            "pip install '.[transformer]'"
        )


def model_folder(workspace: Workspace, name: str) -> Path | None:
    """None for a name on the Hugging Face hub. A mistyped path is an error, and is not sent there."""
    folder = workspace.root / Path(name).expanduser()
    if (folder / "config.json").is_file():
        return folder
    if name[0] in "./~" or name.count("/") > 1 or (workspace.root / name.partition("/")[0]).exists():
        raise InputError(
            f"pretrain.model is {name}, but {folder} is not a model's folder with a config.json."
        )
    return None


def model_files(workspace: Workspace, settings: Settings) -> list[Path]:
    """The files of a model that is given as a folder, once it is clear that the model can be loaded."""
    if not settings.pretrained:
        return []
    require_transformers()
    folder = model_folder(workspace, settings.pretrained)
    return sorted(path for path in folder.iterdir() if path.is_file()) if folder else []
