"""Defines every setting of `nmt train`, in groups that `Settings` joins.

A group's `TITLE` is its heading in docs/settings.md, which `make settings-page` writes from these fields.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from ..errors import refuse
from . import schema
from .augmentation import AugmentationSettings
from .data import DataSettings
from .duration import parse_duration
from .model import ProblemOptions
from .original import PROBLEM_DEFAULTS, REFUSED_FLAGS, IdleOptimizerOptions, is_original_class
from .schema import setting
from .span import Span

Policy = Literal[
    "constant",
    "wait_const",
    "warmup_const",
    "warmup_expup",
    "warmup_inverse_sqrt_time",
    "warmup_linear",
    "t2t_noam",
    "exponential",
    "inverse_time",
    "natural_exp",
    "polynomial",
]
BatchMaker = Literal["adaptive_windowed", "adaptive", "adaptive_split2d", "simple", "single_example", "packed"]


@dataclass(frozen=True)
class RunSettings:
    """The settings of the run as a whole: its folder, its config, its seed and the user's tickers."""

    TITLE: ClassVar[str] = "Run"

    folder: str = setting("", "The run folder. The same command resumes the run in it.")
    config: str = setting("", "A YAML file with any of these settings as keys, or a shipped config's name.")
    end_of_params: bool = setting(False, "Marks a command as whole; needed with --ivoc and no config.")
    seed: int = setting(42, "Seed of the first weights, the data's order and dropout.", below=2**32)
    tickers: dict[str, Any] = setting({}, "Your own tickers: {'package.Class' or 'file.py:Class': arguments}.")


@dataclass(frozen=True)
class ModelSettings:
    """The settings that say which models are trained, with which vocabularies, and for which problem."""

    TITLE: ClassVar[str] = "Model"

    model: str = setting("transformer", "transformer, pointer_generator, lm, or your own class.")
    hp: dict[str, Any] = setting({}, "The model's hyperparameters.")
    ivoc: str = setting("", "Source vocabulary.")
    ovoc: str = setting("", "Target vocabulary.")
    feat_vocs: list[str] = setting([], "Vocabulary of the next field in source tokens such as word|||tag.")
    models: dict[str, Any] = setting({}, "Several models in one run: {name: options}.")
    problem: str = setting("default", "What is trained for: default, concrete, mrt, or your own class.")
    problem_opts: dict[str, Any] = setting({}, "The problem's options.")


@dataclass(frozen=True)
class BatchSettings:
    """The settings that group examples into batches. `data/batching.py` lists which maker reads which."""

    TITLE: ClassVar[str] = "Batches"

    batch_maker: BatchMaker = setting("adaptive_windowed", "How pairs are grouped.")
    batch_len: int = setting(5000, "A batch's budget: sentences x longest side (packed: tokens a side).", least=2)
    batch_size: int = setting(0, "simple: pairs in a batch.")
    batch_size_max: int = setting(0, "The most pairs in a batch; 0 for no cap.")
    shuffle_len: int = setting(12000, "Pairs drawn at a time; the whole corpus is mixed regardless.", least=1)
    split_len: int = setting(10000, "Adaptive makers: pairs sorted at a time.", least=1)
    maxlen_min: int = setting(1, "adaptive_windowed: shorter pairs count as this long.", least=1)
    maxlen_quant: int = setting(1, "adaptive_windowed: lengths are rounded up to a multiple of this.", least=1)
    split_alterate: bool = setting(False, "adaptive: sort every other window from long to short.")
    batch_shuffle_len: int = setting(0, "adaptive, adaptive_split2d: batches shuffled at a time.")
    split_chunk_count: int = setting(5, "adaptive_split2d: batches sorted again by the other side.", least=1)
    lead_inp_len: bool = setting(False, "adaptive_split2d: sort by the source first.")
    cost_buffer_len: int = setting(12000, "Batches reordered so that neighbours cost alike; 0 for none.")
    dump_dir: str = setting("", "Write the first batches into this folder, as text.")
    dump_first_n: int = setting(10, "How many batches to write there.")


@dataclass(frozen=True)
class OptimizerSettings:
    """The settings of an update: the optimizer, its number of batches, and the learning rate's schedule."""

    TITLE: ClassVar[str] = "Optimizer and learning rate"

    optimizer: Literal["adam", "lazy_adam", "adamw", "muon", "sgd", "rms_prop"] = setting("adam", "The rule.")
    optimizer_opts: dict[str, Any] = setting({}, "The optimizer's options.")
    update_batches: int = setting(0, "Batches in an update over all ranks, if not ranks x sync_every_steps.")
    moving_average: Span = setting(Span(), "Keep an average of the weights over about this long.")
    learning_rate: float = setting(0.001, "The rate, before the policy's factor.")
    decay_policy: Policy = setting("constant", "How the rate changes.")
    decay_steps: Span = setting(Span(), "The policy's time scale, such as its warm-up.")
    decay_rate: float = setting(0.5, "r in exponential, inverse_time and natural_exp.")
    end_learning_rate: float = setting(0.0, "Where polynomial ends.")
    reset_horizon: bool = setting(False, "On resume, stretch schedules to the new num-batches or epochs.")
    decay_after_batches: Span = setting(Span(), "Lower the rate after this long without a better dev score.")
    decay_factor: float = setting(2**0.5, "What the rate is then divided by.", least=1)
    decay_metric: str = setting("Dev/loss", "The score that is watched for that.")
    rollback_off: bool = setting(False, "Do not go back to the best weights when the rate is lowered.")


@dataclass(frozen=True)
class StopSettings:
    """The limits that end a run, or one launch of it. The first that is reached counts."""

    TITLE: ClassVar[str] = "Stopping"

    budget: str = setting("", "How long the whole command may take, such as 90s, 30m or 8h.")
    num_batches: int = setting(10_000_000, "Stop after this many updates.", least=1)
    epochs: float = setting(0.0, "Stop after this many passes over the corpus; 0 for no limit.")
    patience: int = setting(0, "Stop after this many dev runs in a row without a better best-metric.")
    learning_rate_stop_value: float = setting(0.0, "Stop at this rate or below, once warm-up is over.")
    decay_min_steps: Span = setting(Span(), "Never stop for the rate before this.")
    time_limit_minutes: float = setting(0.0, "Save and exit with status 75 this long after the launch.")


@dataclass(frozen=True)
class SaveSettings:
    """The settings that say which checkpoints are written, kept and averaged, and which one a run starts from."""

    TITLE: ClassVar[str] = "Checkpoints"

    checkpoint_every_steps: Span = setting(Span(2048), "Interval between checkpoints.")
    checkpoint_every_minutes: float = setting(30.0, "Longest time between checkpoints; 0 for no limit.")
    keep_checkpoints_max: int = setting(0, "Keep only this many of the newest; 0 keeps all.")
    keep_best: int = setting(0, "Also keep this many best weights, as model-best-STEP.npz.")
    best_metric: str = setting("", "The score that picks the best, if not Dev/BLEU (untranslated: Dev/loss).")
    best_direction: Literal["auto", "min", "max"] = setting("auto", "Which end of best-metric is better.")
    no_skip: bool = setting(False, "Admit a new corpus on resume. The data starts afresh, once for each corpus.")
    resume_from: int | None = setting(None, "Go on from this step's checkpoint, and set the later ones aside.", least=1)
    first_weights: Literal["random", "corpus"] = setting(
        "random", "How a new model starts. With corpus, its embeddings are counted from the training text."
    )
    init_from: str = setting("", "Fine-tune: take settings, vocabularies and weights from this run or package.")
    pre_init_model_checkpoint: str = setting("", "Weights to start from, when the folder is new.")
    pre_init_state_checkpoint: str = setting("", "Optimizer state and step to start from, likewise.")
    pre_init_partial: bool = setting(False, "Take those starting weights that fit, and list the others.")
    average_checkpoints: int = setting(1, "At the end, model-latest is the mean of this many.", least=1, below=1000)
    avg_checkpoint_every: int = setting(0, "Every so many interval checkpoints, go on from their mean.")
    avg_last_checkpoints: int = setting(0, "How many enter that mean, if not avg-checkpoint-every.")


@dataclass(frozen=True)
class ReportSettings:
    """The settings that say when the dev sets are scored and translated, and what is logged or profiled."""

    TITLE: ClassVar[str] = "Dev runs and logs"

    score_dev_every: Span = setting(Span(256), "Interval between dev losses.")
    score_dev_initial: bool = setting(False, "Score the dev sets before the first update too.")
    dev_batch_len: int = setting(2048, "Budget of a dev batch.", least=1)
    translate_dev: bool = setting(False, "Translate the dev sets, for BLEU and chrF.")
    translate_dev_every: Span = setting(Span(4096), "Interval between dev translations.")
    translate_dev_initial: bool = setting(False, "Translate them before the first update too.")
    fit_len_alpha: bool = setting(False, "At the end, choose the length penalty on the dev set, and keep it.")
    translate_on_master: bool = setting(False, "Leave dev translation to rank 0.")
    summary_every_steps: Span = setting(Span(1), "Interval between logged training scalars.")
    params_summary_every_steps: Span = setting(Span(2048), "Interval between histograms of the weights.")
    time_every_steps: Span = setting(Span(100), "Interval between logged speeds.")
    wandb_project: str = setting("", "Also log to this Weights & Biases project.")
    profile: bool = setting(False, "Record updates 5 to 9 of this launch with TensorFlow's profiler.")
    profile_level: int = setting(2, "The profiler's detail on the host, 1 to 3.", least=1, below=4)
    tfdbg: bool = setting(False, "Write a Debugger V2 dump. Slow.")


@dataclass(frozen=True)
class HardwareSettings:
    """The settings of one rank's devices, precision and compilation, which `hardware.start` applies."""

    TITLE: ClassVar[str] = "Hardware"

    precision: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "Type of the arithmetic; auto is bfloat16 where the hardware has it."
    )
    device: str = setting("", "/cpu:0, /gpu:N, or a list of GPUs for the local ranks to pick from.")
    gpu_memory_fraction: float = setting(
        0.95, "Share of a GPU's memory to take; the default leaves that to TensorFlow.", least=0.01, below=1.001
    )
    gpu_allow_growth: bool = setting(False, "Take GPU memory only as it is needed.")
    mpi_gpu_count_per_process: int = setting(1, "GPUs that each rank picks.", least=1)
    compile: Literal["auto", "step", "kernels", "off"] = setting(
        "auto", "What XLA compiles; auto is the step on a GPU and small kernels on a CPU."
    )
    lanes: int = setting(0, "Parts of a batch that run side by side on a CPU; 0 chooses.")
    deterministic: bool = setting(False, "Exact repeats on GPUs. Slow: XLA then sums embedding gradients serially.")


@dataclass(frozen=True)
class RankSettings:
    """The settings that say how several ranks sum their gradients."""

    TITLE: ClassVar[str] = "Ranks"

    mpi_provider: Literal["auto", "horovod", "mpi4py", "dummy"] = setting(
        "auto", "What sums gradients; auto is Horovod where it is installed."
    )
    fp16_compression: bool = setting(False, "Send gradients in 16 bits even when training in float32.")


@dataclass(frozen=True)
class OptimizerOptions(IdleOptimizerOptions):
    """The keys of `optimizer-opts`."""

    beta1: float = setting(0.9, "Decay of the mean gradient.", below=1)
    beta2: float = setting(0.999, "Decay of the mean square (lazy_adam, muon: 0.98).", below=1)
    epsilon: float = setting(1e-8, "Added to the root (lazy_adam: 1e-9; rms_prop: 1e-10, under the root).")
    weight_decay: float = setting(0.0, "Decoupled decay of matrices, times the rate (adamw, muon: 0.01).")
    momentum: float = setting(0.0, "sgd, rms_prop, muon (0.95).", below=1)
    quick: bool = setting(False, "muon: orthogonalise in three preconditioned steps, not five plain ones.")
    per_neuron: bool = setting(False, "muon: give each output's weights an update of the same size.")
    decay: float = setting(0.9, "rms_prop: decay of the mean square.", below=1)
    sync_every_steps: int = setting(0, "Batches that each rank adds up for an update, if not 1.")
    clip_norm: float | None = setting(None, "Largest norm of each tensor's gradient.")
    clip_global_norm: float | None = setting(None, "Largest norm of the whole gradient.")
    clip_value: float | None = setting(None, "Largest size of each gradient element.")
    variables: list[str] | None = setting(None, "Globs of the weights that train, if not all.")
    frozen: list[str] = setting([], "Globs of weights that do not train.")
    rate_factors: dict[str, float] = setting({}, "{glob: factor on the learning rate}; a weight takes its last match.")


_OPTIMIZER_DEFAULTS: dict[str, dict[str, float]] = {
    "lazy_adam": {"beta2": 0.98, "epsilon": 1e-9},
    "adamw": {"weight_decay": 0.01},
    "muon": {"beta2": 0.98, "weight_decay": 0.01, "momentum": 0.95},
    "rms_prop": {"epsilon": 1e-10},
}
_ADAMS = ("adam", "lazy_adam", "adamw", "muon")
_OPTIMIZERS_OF_OPTION = {
    "beta1": _ADAMS,
    "beta2": _ADAMS,
    "epsilon": (*_ADAMS, "rms_prop"),
    "momentum": ("sgd", "rms_prop", "muon"),
    "quick": ("muon",),
    "per_neuron": ("muon",),
    "decay": ("rms_prop",),
}


class Recipe(NamedTuple):
    """The settings that a run took from a shipped config, the preset or its parent run."""

    config: str  # The shipped config's name, or empty.
    settings: dict[str, Any]
    budget: str = ""  # The budget that the settings were fitted to.
    is_fitted: bool = False  # Whether rules or a budget chose some of the settings.


class Draft(NamedTuple):
    """What a run's settings are made from again, each time that more is known of its corpus and its machine."""

    rules: str  # The self-choosing config whose rules apply, or empty if only a budget is to be met.
    fixed: dict[str, Any]  # The recipe's settings that those rules do not choose.
    given: dict[str, Any]  # The user's own settings, and the vocabularies.


def needs_horizon(values: Mapping[str, Any]) -> bool:
    """Tells whether the schedule or an interval depends on the run's length, given settings as plain values."""
    spans = (name for name, known in schema.fields(Settings).items() if known.type is Span)
    in_shares = any(str(values.get(name)).endswith("%") for name in spans)
    return in_shares or values.get("decay_policy") == "warmup_linear"


@dataclass(frozen=True)
class Settings(
    RankSettings,
    HardwareSettings,
    ReportSettings,
    SaveSettings,
    StopSettings,
    OptimizerSettings,
    BatchSettings,
    AugmentationSettings,
    DataSettings,
    ModelSettings,
    RunSettings,
):
    """All settings of `nmt train`. `configure` builds this record, which refuses values that contradict each other.

    The bases are listed last to first, because a dataclass takes its fields from them in reverse.
    """

    REFUSED: ClassVar[dict[str, str]] = REFUSED_FLAGS

    # These are no flags; `configure` fills them in.
    recipe: Recipe | None = field(default=None, compare=False)
    draft: Draft | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        DataSettings.__post_init__(self)
        has_length = bool(self.budget_seconds) or self.has_limit
        mistakes = {
            "give update-batches or sync_every_steps, not both": (
                self.optimizer_options.sync_every_steps and self.update_batches
            ),
            f"decay-policy {self.decay_policy} needs --decay-steps": (
                self.decay_policy != "constant" and not self.decay_steps
            ),
            "warmup_linear and spans in % need the run's length: give --budget, --num-batches or --epochs": (
                self.needs_horizon and not has_length
            ),
            "fit-len-alpha needs --translate-dev, and a run with one model": (
                self.fit_len_alpha and (self.models or not self.translate_dev)
            ),
            "batch-maker simple needs --batch-size": self.batch_maker == "simple" and not self.batch_size,
            "rate_factors must be above 0; frozen keeps weights as they are": any(
                factor <= 0 for factor in self.optimizer_options.rate_factors.values()
            ),
            "avg-last-checkpoints needs --avg-checkpoint-every": (
                self.avg_last_checkpoints and not self.avg_checkpoint_every
            ),
            "averaging checkpoints needs --checkpoint-every-steps": (
                (self.avg_checkpoint_every or self.average_checkpoints > 1) and not self.checkpoint_every_steps
            ),
            "a budget counts updates from 0, so it cannot go with pre-init-state-checkpoint": (
                self.budget and self.pre_init_state_checkpoint
            ),
            "pre-init-state-checkpoint needs --pre-init-model-checkpoint": (
                self.pre_init_state_checkpoint and not self.pre_init_model_checkpoint
            ),
        }
        refuse(mistakes)

    @property
    def optimizer_options(self) -> OptimizerOptions:
        """The checked `optimizer_opts`, over the defaults of the chosen optimizer."""
        given = schema.check(OptimizerOptions, self.optimizer_opts, "optimizer option")
        return OptimizerOptions(**{**_OPTIMIZER_DEFAULTS.get(self.optimizer, {}), **given})

    @property
    def problem_options(self) -> ProblemOptions:
        """The checked `problem_opts`."""
        given = schema.check(ProblemOptions, self.problem_opts, "problem option")
        defaults: dict[str, Any] = PROBLEM_DEFAULTS if is_original_class(self.problem) else {}
        return ProblemOptions(**defaults | given)

    @property
    def idle_optimizer_options(self) -> list[str]:
        """The names of the given `optimizer_opts` that the chosen optimizer does not read."""
        return [
            name
            for name, users in _OPTIMIZERS_OF_OPTION.items()
            if name in self.optimizer_opts and self.optimizer not in users
        ]

    @property
    def budget_seconds(self) -> float:
        """The `budget` in seconds, or 0 without one."""
        return parse_duration(self.budget) if self.budget else 0.0

    @property
    def has_limit(self) -> bool:
        """Whether the run's length was given, in epochs or in updates."""
        return bool(self.epochs) or self.num_batches != StopSettings.num_batches

    @property
    def needs_horizon(self) -> bool:
        """Whether the schedule or an interval depends on the run's length."""
        return needs_horizon(schema.dump(self))

    def batches_per_update(self, ranks: int) -> int:
        """Returns how many batches make one update, summed over that many `ranks`."""
        return self.update_batches or ranks * (self.optimizer_options.sync_every_steps or 1)
