"""Makes the report's tables. Those that compare runs have a column for each."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import UsageError
from ...settings import schema
from ...settings.schema import setting
from ...settings.training import Settings
from ...train.run import Limits
from ..model_set import NamedModel
from .stored_run import StoredRun

# The scores that a table shows, in order, each with its format.
SCORE_FORMATS = {"BLEU": ".2f", "chrF": ".2f", "loss": ".3f", "perplexity": ",.2f", "accuracy": ".1%"}
_NOT_EVALUATED = ("Train", "Time")  # Tags that start with another name are a dev or test set's.
_UNSHOWN_SETTINGS = ("folder", "config", "end_of_params")


class Cell(NamedTuple):
    """A table's entry, with an optional remark in small print."""

    text: str = ""
    remark: str = ""


Table = dict[str, list[Cell]]  # Each row's label, with a cell for each run.


@dataclass(frozen=True)
class CorpusCounts:
    """An entry of `corpora` under `run` in config.yaml."""

    name: str = setting("", "What the corpus is called.")
    pairs: int = setting(0, "How many of its pairs are trained on.")
    dropped: dict[str, int] = setting({}, "How many were left out, by reason.")

    @property
    def total(self) -> int:
        """The number of pairs that were read."""
        return self.pairs + sum(self.dropped.values())


def side_by_side(runs: Sequence[StoredRun], cells_of: Callable[[StoredRun], Mapping[str, Cell]]) -> Table:
    """Returns a table with each row that any of the runs has, in the order of the run that has the most."""
    columns = [cells_of(run) for run in runs]
    labels = dict.fromkeys(label for column in sorted(columns, key=len, reverse=True) for label in column)
    return {label: [column.get(label, Cell()) for column in columns] for label in labels}


def progress_cells(run: StoredRun) -> dict[str, Cell]:
    """Returns how far the run has got, and where its best weights are from."""
    cells = {"State": Cell(str(run.status.get("state", "unknown")), str(run.status.get("reason", "")))}
    if epochs := run.series.get("Train/epochs"):
        cells["Trained for"] = Cell(f"{epochs.steps[-1]:,.0f} updates", f"{epochs.values[-1]:,.1f} epochs")
    if isinstance(run.best.step, int):
        cells["Best weights"] = Cell(f"update {run.best.step:,}", f"by {run.best.tag}")
    return cells


def score_tags(run: StoredRun) -> list[str]:
    """Returns the tags of the run's main dev and test scores, set by set."""
    sets = dict.fromkeys(tag.partition("/")[0] for tag in run.series)
    tags = [f"{name}/{score}" for name in sets if name not in _NOT_EVALUATED for score in SCORE_FORMATS]
    return [tag for tag in dict.fromkeys([run.best.tag, *tags]) if tag in run.series]


def score_cells(run: StoredRun) -> dict[str, Cell]:
    """Returns the best weights' scores. One that was not measured for those is the last, and names its update."""
    cells = {}
    for tag in score_tags(run):
        is_test = tag.startswith("Test")  # It is scored with the best weights, but logged at the run's last step.
        step, value = run.series[tag].at_or_last(None if is_test else run.best.step)
        text = format(value, SCORE_FORMATS.get(tag.rpartition("/")[2], ".4g"))
        cells[tag] = Cell(text, "" if is_test or step == run.best.step else f"at update {step:,}")
    return cells


def signature_cells(run: StoredRun) -> dict[str, Cell]:
    """Returns sacreBLEU's signature of each score that has one."""
    return {tag: Cell(str(signature)) for tag, signature in run.signatures.items() if tag in run.series}


def plan_cells(run: StoredRun) -> dict[str, Cell]:
    """Returns the plan that the run printed, or else what its settings tell, and what was changed on resuming."""
    plan = run.about.get("plan")
    if not (plan and isinstance(plan, dict)):
        plan = plan_from_settings(run)
    cells = {str(label): Cell(str(text)) for label, text in plan.items()}
    if changes := _entries(run, "changes"):
        template = "{} from {} to {} after update {}"
        lines = (template.format(*map(change.get, ("setting", "before", "after", "step"))) for change in changes)
        cells["Changed"] = Cell("; ".join(lines))
    return cells


def plan_from_settings(run: StoredRun) -> dict[str, str]:
    """Returns what the settings tell of the models and of their training."""
    plan = {}
    for model in run.models.models:
        sizes = (f"{len(voc):,} {role} tokens ({voc.kind})" for role, voc in model.spec.vocs.items())
        plan[f"Model {model.name}".strip()] = _describe_model(model)
        plan[f"Vocabulary {model.name}".strip()] = ", ".join(sizes)
    if run.is_imported:
        return plan
    values = _all_settings(run)
    limits = Limits(values["num_batches"], values["epochs"])
    ends = [] if limits == (Settings.num_batches, 0) else [f"after {limits}"]
    if values["patience"]:
        ends.append(f"after {values['patience']} dev runs without a better score")
    is_simple = values["batch_maker"] == "simple"
    return plan | {
        "Batches": f"{values['batch_size']:,} sentences" if is_simple else f"up to {values['batch_len']:,} tokens",
        "Optimizer": f"{values['optimizer']}, rate {values['learning_rate']:g}, schedule {values['decay_policy']}",
        "Stops": ", or ".join(ends) or "at no fixed time",
    }


def _describe_model(model: NamedModel[Any]) -> str:
    hp = model.spec.hp
    has_encoder = "target" in model.spec.ROLES
    layers = f"{hp.num_layers_enc}+{hp.num_layers_dec}" if has_encoder else hp.num_layers_dec
    return f"{model.spec.kind}, width {hp.hid_size}, {layers} layers, {hp.num_heads} heads, dropout {hp.res_dropout:g}"


def corpus_counts(run: StoredRun) -> list[CorpusCounts]:
    """Returns what was kept and dropped of each corpus, or nothing if the run did not record that."""
    try:
        return [schema.load(CorpusCounts, schema.subset(CorpusCounts, entry)) for entry in _entries(run, "corpora")]
    except UsageError as error:
        raise UsageError(f"{run.folder.config}: run: corpora: {error}") from None


def _entries(run: StoredRun, key: str) -> list[dict[str, Any]]:
    """Returns the dicts in a list under `run` in config.yaml."""
    entries = run.about.get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def setting_cells(run: StoredRun) -> dict[str, Cell]:
    """Returns every setting. A ticker's arguments are left out, since they may hold a service's key."""
    values = _all_settings(run)
    values["tickers"] = list(values["tickers"])
    hp = {f"hp {name}": value for name, value in values.pop("hp").items()}
    others = {schema.dashed(name): value for name, value in values.items() if name not in _UNSHOWN_SETTINGS}
    return {name: Cell(_as_text(value)) for name, value in (hp | others).items()}


def _all_settings(run: StoredRun) -> dict[str, Any]:
    """Returns the stored settings as plain values, with the defaults of those that its release did not have."""
    defaults = {name: schema.default_of(field) for name, field in schema.fields(Settings).items()}
    return schema.plain(defaults | run.settings)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if value is None or value == {}:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
