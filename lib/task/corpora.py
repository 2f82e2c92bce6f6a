"""Reads and checks all the text of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path

from ..console import log
from ..data.batching import MAKERS
from ..data.cache import TextCorpus, open_corpus
from ..data.examples import Mixture
from ..data.reading import tagged
from ..data.selection import Filters, Selection, select
from ..data.shuffle import BlockShuffleIterator, ShuffleIterator
from ..data.stream import CostBufferIterator, Position
from ..data.text import read_whole
from ..data.voc import EOS
from ..errors import UsageError
from ..files import write_text
from ..settings.training import CorpusOptions, Settings
from ..train.evalset import EvalSet, find_metric
from ..train.globs import rate_factors
from ..train.plan import Plan
from .cast import Cast, Member, forerunner
from .kinds import is_users
from .seq2seq.metrics import TRANSLATION_SCORES
from .spec import EvalText


@dataclass(frozen=True)
class Prepared:
    cast: Cast
    plan: Plan
    stream: CostBufferIterator


def prepare(s: Settings) -> Prepared:
    """Fills the cache if need be."""
    earlier = forerunner(s.folder, s.init_from)
    before = Cast.load(earlier) if earlier and earlier.config.exists() else None
    corpora, older = _corpora(s, before), (before.lead.spec.tags + before.lead.spec.older_tags if before else ())
    tags = tuple(dict.fromkeys(corpus.tag for corpus in corpora))
    cast = Cast.of(s, tags, tuple(tag for tag in older if tag not in tags))
    spec, width = cast.lead.spec, len(cast.lead.spec.ROLES)
    spec.check(s)
    if not is_users(s.problem) and (names := cast.weight_names()):
        rate_factors(names, s.optimizer_options)
    if any(member.spec.ties_unrelated_tokens for member in cast.members):
        log.warning("share_emb ties unrelated tokens, since the vocabularies differ; make a joint one")

    def read(name: str, source: str, target: str, tag: str, classes: str = "") -> EvalText:
        return EvalText(name, read_whole([source, target][:width]), [source, target][:width], tag, classes)

    dev_files = zip_longest(s.dev_src, s.dev_dst, s.dev_tag, s.dev_classes, fillvalue="")
    devs = [read(f"Dev{index or ''}", *files) for index, files in enumerate(dev_files)]
    tests = [read("Test", s.test_src, s.test_dst, s.test_tag)] if s.test_src else []
    dev_sets, test_sets = _eval_sets(cast, devs), _eval_sets(cast, tests)

    budget = s.batch_len if MAKERS[s.batch_maker].has_budget else None
    filters = spec.filters(Filters((s.max_srclen, s.max_dstlen), budget, s.max_length_ratio, s.drop_duplicates))
    source_columns = sorted({member.readings[0].column for member in cast.members})
    filters = replace(filters, hold_out=0 if devs else s.dev_split, source_columns=source_columns)
    selections: list[Selection] = []
    for corpus in corpora:
        text = TextCorpus(
            [*filter(None, (corpus.src, corpus.dst))], tagged(cast.readings, corpus.tag), s.skip_bad_lines
        )
        selection = select(open_corpus(text, s.cache_dir), filters)
        for part in (*devs, *tests):
            if count := selection.count_among(part.lines):
                log.warning("%d of the %d pairs in %s also occur in training", count, len(part.lines[0]), part.name)
        if selection.held_out[0]:
            devs = [EvalText("Dev", selection.held_out, ["Dev"] * width, corpus.tag)]
            dev_sets = _eval_sets(cast, devs)
            filters = replace(filters, held_out_elsewhere=selection.held_out)
        filters = replace(filters, hold_out=0)
        selections.append(selection)

    contents = (f"{x.corpus.facts['content']} {corpus.tag}".strip() for x, corpus in zip(selections, corpora))
    plan = Plan("; ".join(contents), dev_sets, test_sets, None, None)
    _choose_metrics(s, cast, plan)
    return Prepared(_with_lengths(cast, selections, before), plan, _stream(s, cast, selections))


def _corpora(s: Settings, before: Cast | None) -> list[CorpusOptions]:
    """A plain corpus goes on with the tag that all earlier text had."""
    corpora, tags = list(s.corpus_options.values()), before.lead.spec.tags if before else ("",)
    if s.corpora or "" in tags:
        return corpora
    if len(tags) > 1:
        raise UsageError(f"the model has seen only text with a tag ({', '.join(tags)}); give one, through --corpora")
    return [replace(corpora[0], tag=tags[0])]


def _eval_sets(cast: Cast, texts: Sequence[EvalText]) -> list[EvalSet]:
    def make(member: Member, text: EvalText) -> EvalSet:
        name, lines = f"{text.name}{member.options.dev_suffix}", member.in_order(text.lines)
        own = text._replace(name=name, lines=lines, files=member.in_order(text.files))
        return replace(member.spec.eval_set(own), model=member.name)

    sets = [make(member, text) for member in cast.members for text in texts]
    if len({part.name for part in sets}) < len(sets):
        raise UsageError("two models' scores would have the same name; give each its own dev_suffix")
    return sets


def _choose_metrics(s: Settings, cast: Cast, plan: Plan) -> None:
    if plan.dev_sets:
        scores = {m.name: m.spec.SCORES + TRANSLATION_SCORES * (s.translate_dev and m.translates) for m in cast.members}
        main_score = plan.dev_sets[0].main_score
        usual = main_score if main_score in scores[cast.lead.name] else "loss"
        plan.best_metric = find_metric(s.best_metric or usual, s.best_direction, plan.dev_sets, scores, "best-metric")
        plan.decay_metric = find_metric(s.decay_metric, "auto", plan.dev_sets, scores, "decay-metric")
        log.info("The best weights are chosen by %s", plan.best_metric.tag)
        if main_score == "chrF" and plan.best_metric.tag == f"{plan.dev_sets[0].name}/BLEU":
            log.warning("Most references have under four words, so BLEU says little; remove --best-metric for chrF")
    elif (s.patience or s.decay_after_batches) and not s.has_limit:
        raise UsageError("there is no dev set to tell when to stop; give one (--dev-src), or --epochs")
    else:
        log.warning("There is no dev set, so nothing is scored and no weights are kept as the best")


def _with_lengths(cast: Cast, selections: Sequence[Selection], before: Cast | None) -> Cast:
    """A model tuned on short sentences can still translate the long ones that it first learnt from."""
    members = []
    for member in cast.members:
        sides = cast.text_sides(member)
        lengths = [selection.typical_lengths[sides[0]] for selection in selections]
        ratios = [selection.length_ratios[sides[0]][sides[-1]] for selection in selections]
        earlier = before.find(member.name) if before else None
        if earlier:
            lengths.append(earlier.spec.typical_length)
        spec = member.spec.with_length_ratios(ratios, earlier.spec if earlier else None)
        members.append(replace(member, spec=replace(spec, typical_length=max(lengths))))
    return Cast(members)


def _stream(s: Settings, cast: Cast, selections: Sequence[Selection]) -> CostBufferIterator:
    examples, *others = parts = [cast.lead.spec.examples(selection) for selection in selections]
    if others:
        weights = [corpus.weight or len(part) for corpus, part in zip(s.corpus_options.values(), parts)]
        examples = Mixture(parts, weights, s.seed)
        for name, part, quota in zip(s.corpora, parts, examples.quotas):
            log.info("%s is %.1f%% of an epoch, in %.2f passes", name, 100 * quota / len(examples), quota / len(part))
    order, corpus = ShuffleIterator(len(examples), s.seed), selections[0].corpus
    if s.train_paste:
        block = max(1, s.part_size * len(corpus) // corpus.facts["bytes"])
        order = BlockShuffleIterator(len(examples), s.reader_seed, block, s.part_parallel)
    return CostBufferIterator(examples, order, s, s.seed)


def dump_batches(prepared: Prepared, folder: Path, count: int) -> None:
    """Files for the first and the last side of each batch, with a line of tokens for each example."""
    readings = prepared.cast.readings
    for number, (batch, _) in enumerate(islice(prepared.stream.batches(Position()), count)):
        for side, suffix in ((0, "src"), (-1, "dst")):
            tokens, rows = readings[side].voc.tokens, batch.sides[side].tolist()
            lines = (" ".join(tokens[index] for index in ids if index > EOS) + "\n" for ids in rows)
            write_text(folder / f"batch-{number:05}.{suffix}", "".join(lines))
