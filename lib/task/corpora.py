"""Reads and checks all the text of a training run, and sets up its stream of batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ..atomic import write_text
from ..console import log
from ..data.augmentation.examples import augmented
from ..data.augmentation.suitability import refuse_unsuitable
from ..data.batching import MAKERS
from ..data.cache import open_corpus
from ..data.examples import Examples, Mixture
from ..data.languages import Languages
from ..data.ragged import Ragged
from ..data.selection import Filters, Selection, lowest_checksums, select
from ..data.shuffle import BlockShuffleIterator, ShuffleIterator
from ..data.stream import CostBufferIterator, Position
from ..data.text_field import tagged
from ..data.voc import EOS
from ..errors import UsageError
from ..plugins import is_users_class
from ..settings.training import Settings
from ..train.evalset import EvalSet, find_metric
from ..train.folder import RunFolder
from ..train.globs import rate_factors
from .base import EvalText, Task
from .model_set import ModelSet
from .plan import Plan
from .registry import load_models, task_of_run
from .run_languages import stored_languages
from .texts import TrainingText, common_languages, eval_texts, training_texts

_SAMPLE_TOKENS = 3_000_000  # A sample for counting words has about so many tokens, of all its sides together.


@dataclass(frozen=True)
class Prepared:
    """A run's models, dev and test sets, and training batches, as they are before TensorFlow is loaded."""

    settings: Settings
    models: ModelSet[Any]
    plan: Plan
    selections: list[Selection]  # There is one for each corpus.
    texts: list[TrainingText]  # There is one for each corpus.
    languages: Languages
    earlier_models: ModelSet[Any] | None  # These are the resumed run's own, or its parent's.

    @cached_property
    def stream(self) -> CostBufferIterator:
        """The training batches. Augmenting them takes some preparation, so this waits until they are needed."""
        examples = [
            augmented(plain, selection.corpus.source.text_fields, self.settings, name)
            for name, selection, plain in zip(self.settings.corpus_options, self.selections, self._plain_examples())
        ]
        return _stream(self.settings, examples, self.selections)

    def count_examples(self) -> int:
        """Returns the number of examples in an epoch. Augmentation does not change it, and so is not prepared."""
        return len(_stream(self.settings, self._plain_examples(), self.selections).examples)

    def sample(self, sides: Sequence[int]) -> list[Ragged]:
        """Returns those `sides` of some training examples, evenly spread over all corpora."""
        tokens = sum(selection.tokens[side] for selection in self.selections for side in sides)
        step = max(1, round(tokens / _SAMPLE_TOKENS))
        return [
            Ragged.join([selection.corpus.sides[side].take(selection.kept[::step]) for selection in self.selections])
            for side in sides
        ]

    def _plain_examples(self) -> list[Examples]:
        task = task_of_run(vars(self.settings))
        return [task.examples(self.models.first.spec, selection) for selection in self.selections]

    def with_settings(self, settings: Settings) -> Prepared:
        """Returns the same text with the models and the batches of other settings, which keep the same pairs."""
        models = self.models.with_hp_of(settings)
        refuse_unsuitable(settings, models.text_fields, models.writes_source)
        if settings.augment_stand_ins != self.settings.augment_stand_ins:
            has_stand_ins = settings.augment_stand_ins > 0
            models = models.with_text_habits(self.selections, self.earlier_models, has_stand_ins, self.languages)
        return replace(self, settings=settings, models=models)


def prepare(settings: Settings) -> Prepared:
    """Checks the run's files and settings against each other, and encodes the corpora that the cache lacks."""
    prepared = _prepare_text(settings)
    selections = prepared.selections
    earlier_models = prepared.earlier_models
    models = _with_lengths(prepared.models, selections, earlier_models)
    models = models.with_text_habits(selections, earlier_models, settings.augment_stand_ins > 0, prepared.languages)
    return replace(prepared, models=models)


def _prepare_text(settings: Settings) -> Prepared:
    """Does as much of `prepare` as the dev sets need. The models do not yet know the text's lengths and habits."""
    task = task_of_run(vars(settings))
    earlier_models = _earlier_models(settings)
    corpora = _corpora(settings, earlier_models)
    models = _make_models(settings, task, corpora, earlier_models)
    for note in (note for corpus in corpora for note in corpus.notes):
        log.info("%s", note)
    languages = common_languages(corpora)
    dev_texts, test_texts = eval_texts(settings, languages)
    dev_sets = _eval_sets(settings, task, models, dev_texts)
    test_sets = _eval_sets(settings, task, models, test_texts)

    selections = _select(settings, task, models, corpora)
    _warn_of_leaks(selections, [*dev_texts, *test_texts])
    held_out = selections[0].held_out
    if held_out[0]:
        split = EvalText("Dev", held_out, ["Dev"] * len(held_out), corpora[0].tag)
        dev_sets = _eval_sets(settings, task, models, [split])

    contents = [f"{chosen.corpus.facts['content']} {text.tag}".strip() for chosen, text in zip(selections, corpora)]
    trained_sample = lowest_checksums(*(selection.kept_sample for selection in selections))
    kept = "; ".join(selection.summary for selection in selections)
    plan = Plan("; ".join(contents), dev_sets, test_sets, trained_sample, selections[0].held_out_checksums, kept)
    _choose_metrics(settings, task, plan)
    return Prepared(settings, models, plan, selections, corpora, languages, earlier_models)


def read_dev_sets(settings: Settings, models: ModelSet[Any]) -> list[EvalSet]:
    """Returns a run's dev sets. The training text is read only if the dev set is split off it."""
    if not settings.dev_set_count:
        return _prepare_text(settings).plan.dev_sets
    dev_texts, _ = eval_texts(settings, stored_languages(RunFolder(settings.folder)))
    return _eval_sets(settings, task_of_run(vars(settings)), models, dev_texts)


def dump_batches(prepared: Prepared, folder: Path, count: int) -> None:
    """Writes a file each for the source and the target of the first batches, with a line of tokens for an example."""
    text_fields = prepared.models.text_fields
    for number, (batch, _) in enumerate(islice(prepared.stream.batches(Position()), count)):
        for side, suffix in ((0, "src"), (-1, "dst")):
            tokens = text_fields[side].voc.tokens
            sentences = batch.sides[side].tolist()
            lines = (" ".join(tokens[index] for index in ids if index > EOS) + "\n" for ids in sentences)
            write_text(folder / f"batch-{number:05}.{suffix}", "".join(lines))


def _earlier_models(settings: Settings) -> ModelSet[Any] | None:
    """Reads the models that this launch goes on from: the run's own once it has a checkpoint, or else its parent's."""
    folder = RunFolder(settings.folder)
    if not (settings.folder and folder.checkpoints.steps()):
        if not settings.init_from:
            return None
        folder = RunFolder(settings.init_from)
    return load_models(folder) if folder.config.exists() else None


def _corpora(settings: Settings, earlier_models: ModelSet[Any] | None) -> list[TrainingText]:
    """Returns the training corpora. A plain --train-src gets the tag that all earlier text had."""
    corpora = training_texts(settings)
    tags = earlier_models.first.spec.tags if earlier_models else ("",)
    if settings.corpora or "" in tags:
        return corpora
    if len(tags) > 1:
        raise UsageError(f"the model has seen only text with a tag ({', '.join(tags)}); give one, through --corpora")
    return [replace(corpora[0], options=replace(corpora[0].options, tag=tags[0]))]


def _make_models(
    settings: Settings, task: Task[Any], corpora: Sequence[TrainingText], earlier_models: ModelSet[Any] | None
) -> ModelSet[Any]:
    tags = tuple(dict.fromkeys(corpus.tag for corpus in corpora))
    older_tags: tuple[str, ...] = ()
    if earlier_models:
        earlier_spec = earlier_models.first.spec
        older_tags = tuple(tag for tag in earlier_spec.tags + earlier_spec.older_tags if tag not in tags)
    models = ModelSet.from_settings(settings, task.spec_type, tags, older_tags)
    task.check(settings, models)
    refuse_unsuitable(settings, models.text_fields, models.writes_source)
    if not is_users_class(settings.problem) and (names := models.weight_names()):
        rate_factors(names, settings.optimizer_options)  # This refuses a glob that matches nothing.
    if any(model.spec.ties_unrelated_tokens for model in models.models):
        log.warning("share_emb ties tokens of two different vocabularies; make a joint one")
    return models


def _eval_sets(settings: Settings, task: Task[Any], models: ModelSet[Any], texts: Sequence[EvalText]) -> list[EvalSet]:
    """Encodes each text for each model."""
    eval_sets = []
    for model in models.models:
        translates = settings.translate_dev and model.options.translation_mode is not None
        for text in texts:
            own_text = text._replace(
                name=f"{text.name}{model.options.dev_suffix}",
                lines=model.in_own_order(text.lines),
                files=model.in_own_order(text.files),
            )
            eval_sets.append(replace(task.eval_set(model.spec, own_text, translates), model=model.name))
    if len({eval_set.name for eval_set in eval_sets}) < len(eval_sets):
        raise UsageError("two models' scores would have the same name; give each its own dev_suffix")
    return eval_sets


def _select(
    settings: Settings, task: Task[Any], models: ModelSet[Any], corpora: Sequence[TrainingText]
) -> list[Selection]:
    """Chooses each corpus's training lines. Without a dev set, the first corpus also gives one up."""
    requested = Filters(
        max_lengths=(settings.max_srclen, settings.max_dstlen),
        batch_len=settings.batch_len if MAKERS[settings.batch_maker].has_budget else None,
        max_ratio=settings.max_length_ratio,
        drop_duplicates=settings.drop_duplicates,
        clean=settings.clean,
        hold_out=0 if settings.dev_set_count else settings.dev_split,
        source_columns=sorted({model.text_fields[0].column for model in models.models}),
    )
    filters = task.filters(models.first.spec, requested)
    if filters.batch_len and filters.batch_len > max(filters.max_lengths):
        filters = replace(filters, batch_len=None)  # It drops nothing, so all such runs can share one selection.
    selections = []
    for corpus in corpora:
        text = corpus.with_fields(tagged(models.text_fields, corpus.tag), settings.skip_bad_lines)
        selections.append(select(open_corpus(text, settings.cache_dir), filters))
        held_out = selections[0].held_out
        filters = replace(filters, hold_out=0, held_out_elsewhere=held_out if held_out[0] else [])
    return selections


def _warn_of_leaks(selections: Sequence[Selection], texts: Sequence[EvalText]) -> None:
    for selection in selections:
        for text in texts:
            if count := selection.count_among(text.lines):
                log.warning("%d of the %d pairs in %s also occur in training", count, len(text.lines[0]), text.name)


def _choose_metrics(settings: Settings, task: Task[Any], plan: Plan) -> None:
    if not plan.dev_sets:
        if (settings.patience or settings.decay_after_batches) and not settings.has_limit:
            raise UsageError("there is no dev set to tell when to stop; give one (--dev or --dev-src), or --epochs")
        log.warning("There is no dev set, so nothing is scored and no weights are kept as the best")
        return
    first_set = plan.dev_sets[0]
    best_tag = settings.best_metric or first_set.main_score
    plan.best_metric = find_metric(best_tag, settings.best_direction, plan.dev_sets, f"best-metric{task.metric_hint}")
    plan.decay_metric = find_metric(settings.decay_metric, "auto", plan.dev_sets, f"decay-metric{task.metric_hint}")
    if caveat := first_set.caveats.get(plan.best_metric.tag.removeprefix(f"{first_set.name}/")):
        log.warning("%s; remove --best-metric for %s", caveat, first_set.main_score)


def _with_lengths(
    models: ModelSet[Any], selections: Sequence[Selection], earlier_models: ModelSet[Any] | None
) -> ModelSet[Any]:
    """Tells the specs the lengths of their training text.

    The earlier ones count too, so that a model tuned on short sentences can still translate the long ones it knew.
    """
    updated = []
    for model in models.models:
        sides = models.text_sides(model)
        lengths = [selection.typical_lengths[sides[0]] for selection in selections]
        ratios = [selection.length_ratios[sides[0]][sides[-1]] for selection in selections]
        earlier = earlier_models.find(model.name) if earlier_models else None
        if earlier:
            lengths.append(earlier.spec.typical_length)
        spec = model.spec.with_length_ratios(ratios, earlier.spec if earlier else None)
        updated.append(replace(model, spec=replace(spec, typical_length=max(lengths))))
    return ModelSet(updated)


def _stream(settings: Settings, corpora: Sequence[Examples], selections: Sequence[Selection]) -> CostBufferIterator:
    """Mixes the examples of the `corpora`, and puts them in each epoch's order."""
    examples = corpora[0]
    if len(corpora) > 1:
        weights = [options.weight or len(corpus) for options, corpus in zip(settings.corpus_options.values(), corpora)]
        examples = Mixture(corpora, weights, settings.seed)
        for name, corpus, quota in zip(settings.corpora, corpora, examples.quotas):
            log.info("%s is %.1f%% of an epoch, in %.2f passes", name, 100 * quota / len(examples), quota / len(corpus))
    order = ShuffleIterator(len(examples), settings.seed)
    if settings.train_paste:
        pasted = selections[0].corpus
        block_lines = max(1, settings.part_size * len(pasted) // pasted.facts["bytes"])
        order = BlockShuffleIterator(len(examples), settings.reader_seed, block_lines, settings.part_parallel)
    return CostBufferIterator(examples, order, settings, settings.seed)
