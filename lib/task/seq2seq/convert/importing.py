"""`nmt import`: makes a run folder from another program's model."""

from pathlib import Path

from .... import tf_runtime
from ....atomic import removed_on_failure
from ....errors import UsageError
from ....settings import schema
from ....settings.training import Settings
from ....train.checkpoints import check_fit
from ....train.folder import IMPORTED_FROM, RunFolder
from ...model_set import ModelSet
from . import marian, tf1
from .settings import ImportSettings

IMPORTERS = {"tf1": tf1.IMPORTER, "marian": marian.IMPORTER}


def import_model(settings: ImportSettings) -> None:
    """Reads the model in the given format, checks that its weights fit, and writes the new run folder."""
    importer = IMPORTERS[settings.format]
    importer.check(settings)
    folder = RunFolder(settings.folder)
    if folder.config.exists() or folder.checkpoints.path.exists():
        raise UsageError(f"{folder.path} already holds a run; choose a new folder")
    spec, weights = importer.read(settings)
    with tf_runtime.import_tensorflow().Graph().as_default():  # A graph gives the shapes without starting any device.
        from ..models.building import build_network

        check_fit(weights, build_network(spec).weights, settings.weights)
    models = ModelSet.of_one(spec)
    new_paths = _new_paths(folder)
    with folder.claim(models.identity), removed_on_failure(*new_paths):
        folder.checkpoints.write_weights("latest", weights, step=0)
        models.save(folder, schema.load(Settings, importer.fine_tuning))
        folder.write_status("finished", f"{IMPORTED_FROM} {settings.format}", 0)


def _new_paths(folder: RunFolder) -> list[Path]:
    """Returns what an import will create. The folder may exist already, and hold the user's own files."""
    contents = [folder.config, folder.checkpoints.path, folder.path / "vocabulary", folder.path / "status.json"]
    return [path for path in (*contents, folder.path) if not path.exists()]
