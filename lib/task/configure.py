"""Resolves a training run's settings from its recipe, the user's config file and the flags."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..console import log
from ..data.batching import idle_settings
from ..errors import UsageError, missing_extra, unknown
from ..plugins import is_users_class
from ..settings import schema
from ..settings.layering import override, override_hp, pin_shared_sizes, with_open_sizes_from
from ..settings.model import model_options
from ..settings.original import PROBLEM_ALIASES
from ..settings.problems import PROBLEMS, problem_kind, short_name
from ..settings.sources import find_config, read_yaml, shipped_configs
from ..settings.training import Settings
from ..train.folder import ABOUT, RunFolder
from .recipe import LIMITS, beneath, choose_recipe, fit, names_vocabulary, vocabularies_of
from .registry import task_of_run
from .rules import Situation


def configure(flags: Mapping[str, Any]) -> Settings:
    """Returns the checked settings of the run that the `flags` begin or resume.

    Where they have a `draft`, the choices that depend on the corpus are provisional.
    """
    given, shipped_config = _with_config_file(schema.check(Settings, flags))
    resumed = _run_to_resume(given.get("folder", ""))
    if not resumed and given.get("budget") and any(given.get(name) for name in LIMITS):
        raise UsageError("give --budget, or else --epochs or --num-batches; each says how long the run is")
    if given.get("init_from") and not resumed:
        RunFolder(given["init_from"]).check_has_weights()
    recipe, draft = choose_recipe(given, shipped_config, resumed)
    stored = resumed.read_config()[0] if resumed else {}
    earlier = resumed or RunFolder(given.get("init_from", ""))
    own = given
    if given.get("init_from") or stored.get("init_from") or (resumed and not names_vocabulary(given)):
        own = override(vocabularies_of(earlier, given), given)
    if recipe and draft:
        settings = fit(recipe, draft._replace(given=own), Situation())
    else:
        settings = Settings(**_with_sizes_of(stored, override(beneath(recipe, given), own)), recipe=recipe)
    if unnamed := sorted(filter(is_users_class, _classes(vars(settings)) - _classes(given))):
        raise UsageError(f"{earlier.path} was trained with {unnamed[0]}; if you trust that code, name it here too")
    _check(settings, given)
    return settings


def _with_config_file(flags: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Returns the `flags` over the user's config file if they name one, and the shipped config if they name that."""
    if not flags.get("config"):
        return flags, ""
    path = find_config(flags["config"])
    if path in shipped_configs().values():
        return flags, path.stem
    values = _read_config_file(path, has_folder_flag="folder" in flags)
    # A flag that says how long the run is takes the place of the file's other way to say so.
    replaced = LIMITS if flags.get("budget") else ["budget"] if any(name in flags for name in LIMITS) else []
    return override({name: value for name, value in values.items() if name not in replaced}, flags), ""


def _run_to_resume(path: str) -> RunFolder | None:
    folder = RunFolder(path)
    if path:
        folder.check_can_hold_run()
    if not (path and folder.config.exists()):
        return None
    return folder if folder.checkpoints.steps() or folder.checkpoints.model("best").exists() else None


def _check(settings: Settings, given: dict[str, Any]) -> None:
    _check_problem(settings)
    if settings.wandb_project and not find_spec("wandb"):
        raise missing_extra("Weights & Biases", "wandb")
    spec_type = task_of_run(vars(settings)).spec_type
    hps = [spec_type.load_hp(options.class_, options.hp) for options in model_options(vars(settings)).values()]
    if short_name(settings.problem) == "concrete" and not any(hp.concrete_heads for hp in hps):
        raise UsageError("the problem concrete has no gates to close; name some in hp concrete_heads, as ['enc-self']")
    for name in problem_kind(vars(settings)).idle_hp:
        if any(getattr(hp, name) for hp in hps):
            log.info("hp %s has no effect with the problem %s", name, short_name(settings.problem))
    for name in idle_settings(settings):
        log.info("--%s has no effect with the batch maker %s", schema.dashed(name), settings.batch_maker)
    for name in settings.idle_optimizer_options:
        if name in given.get("optimizer_opts", {}):
            log.info("%s has no effect with the optimizer %s", name, settings.optimizer)


def _check_problem(settings: Settings) -> None:
    """Refuses a problem that does not suit the run's models, and the options of another problem."""
    options = settings.problem_options
    if is_users_class(settings.problem):
        return
    name = short_name(settings.problem)
    if name not in PROBLEMS:
        raise unknown("problem", settings.problem, [*PROBLEMS, *PROBLEM_ALIASES])
    task = task_of_run(vars(settings))
    if name not in task.problems:
        raise UsageError(f"{task.spec_type.DESCRIPTION} cannot be trained with the problem {name}")
    if settings.models and not PROBLEMS[name].trains_several_models:
        raise UsageError(f"the problem {name} trains one model; give --model in place of --models")
    given = schema.check(type(options), settings.problem_opts)
    for other, kind in PROBLEMS.items():
        if other != name and (idle := given.keys() & kind.own_options):
            raise UsageError(f"the problem option {min(idle)} needs --problem {other}")


def _read_config_file(path: Path, has_folder_flag: bool) -> dict[str, Any]:
    values = read_yaml(path)
    about = values.pop(ABOUT, None)
    try:
        if values.get("config"):
            raise UsageError("a config cannot name another config")
        values = schema.check(Settings, values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(about, dict):
        return values
    # A run wrote this file, and notes under `run` what it wrote. That tells the user's edits from the rest.
    values = _with_edited_sizes(pin_shared_sizes(values), about.get("sizes") or {})
    return _with_own_folder(values, about, path, has_folder_flag)


def _with_edited_sizes(values: dict[str, Any], written: Mapping[str, int]) -> dict[str, Any]:
    """Lets each size that differs from what the run had `written` override the others, as a flag would."""
    hp = values.get("hp", {})
    edited = {name: hp[name] for name in written if name in hp and hp[name] != written[name]}
    if not edited:
        return values
    unedited_hp = hp | {name: written[name] for name in edited}
    return values | {"hp": override_hp(unedited_hp, edited)}


def _with_own_folder(
    values: dict[str, Any], about: Mapping[str, Any], path: Path, has_folder_flag: bool
) -> dict[str, Any]:
    """Points a config at the run folder in which it lies, which may be a copy, unless its `folder` was edited."""
    is_in_run_folder = RunFolder(path.parent).config == path and (path.parent / "vocabulary").is_dir()
    named_folder = values.get("folder", "")
    if not is_in_run_folder or about.get("folder", named_folder) != named_folder:
        return values
    may_be_edited = "folder" not in about and named_folder and not RunFolder(named_folder).config.exists()
    if may_be_edited and not has_folder_flag:
        raise UsageError(
            f"{path} names the folder {named_folder}, which holds no run; give the one you mean as --folder"
        )
    vocabularies = Path(named_folder, "vocabulary")
    return _moved(values, vocabularies, path.parent / "vocabulary") | {"folder": str(path.parent)}


def _moved(value: Any, old: Path, new: Path) -> Any:
    """Returns settings in which the paths within the folder `old` lie within `new`."""
    if isinstance(value, dict):
        return {key: _moved(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, old, new) for item in value]
    if isinstance(value, str) and Path(value).is_relative_to(old):
        return str(new / Path(value).relative_to(old))
    return value


def _with_sizes_of(stored: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A resumed run's sizes are fixed, so those that the command leaves open are the `stored` ones."""
    models = dict(values.get("models", {}))
    for name, fixed in model_options(stored).items():
        if isinstance(options := models.get(name), dict) and isinstance(options.get("hp"), dict):
            models[name] = options | {"hp": with_open_sizes_from(fixed.hp, options["hp"])}
    return values | {"hp": with_open_sizes_from(stored.get("hp", {}), values.get("hp", {})), "models": models}


def _classes(values: Mapping[str, Any]) -> set[str]:
    return {values.get("problem", Settings.problem), *(options.class_ for options in model_options(values).values())}
