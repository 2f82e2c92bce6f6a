"""Writes the config.yaml and the vocabularies with which a package or a CTranslate2 export opens as a run folder does.

Only what is named here leaves the run folder, so a setting that is added to training later stays behind.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..settings import schema
from ..train.folder import Package, PackageFormat, RunFolder
from .loading import WeightsChoice
from .model_set import ModelSet, factor_roles
from .run_languages import languages_of_model, languages_of_tags
from .spec import ModelSpec


def write_description(
    choice: WeightsChoice,
    spec: ModelSpec,
    output: Path,
    format: PackageFormat,
    training: Mapping[str, Any] | None = None,
    **package_facts: Any,
) -> None:
    """Describes the chosen model, whose `spec` is given, as the only model of the folder `output`.

    `training` has the settings that fine-tuning is to inherit.
    """
    origin = RunFolder(choice.folder)
    source, target = languages_of_model(origin, choice.model_name)
    settings: dict[str, Any] = {"model": spec.kind, "src_lang": source, "dst_lang": target, "hp": schema.dump(spec.hp)}
    if factor_count := len(spec.vocs) - len(spec.ROLES):
        settings["feat_vocs"] = factor_roles(factor_count)
    package = Package(format=format, tag_languages=languages_of_tags(origin), **package_facts)
    folder = RunFolder(output)
    models = ModelSet.of_one(spec)
    models.save_vocabularies(folder)
    recipe = {"is_fitted": not origin.lends_schedule}  # If so, fine-tuning chooses its own schedule.
    folder.write_package_config({**settings, **(training or {})}, package, **models.facts, recipe=recipe)
