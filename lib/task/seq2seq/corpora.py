"""Reads and checks all the text of a training run."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...console import log
from ...data.batching import MAKERS
from ...data.cache import TextCorpus, open_corpus
from ...data.selection import Filters, select
from ...data.stream import CostBufferIterator, Position
from ...data.text import read_whole
from ...data.voc import Voc, load_voc
from ...errors import UsageError
from ...files import write_text
from ...settings.sources import require
from ...settings.training import Settings
from ...train.evalset import LOSS_SCORES, EvalSet, dev_name, encode_for_scoring, find_metric
from ...train.plan import Plan
from .hp import load_hp
from .metrics import TRANSLATION_SCORES
from .spec import ModelSpec


@dataclass(frozen=True)
class Prepared:
    spec: ModelSpec
    plan: Plan
    stream: CostBufferIterator


def prepare(s: Settings) -> Prepared:
    """Fills the cache if need be."""
    require(s, "train_src", *(() if s.train_paste else ("train_dst",)), "ivoc", "ovoc")
    hp, vocs = load_hp(s.model, s.hp), (load_voc(s.ivoc), load_voc(s.ovoc))
    if hp.share_emb and vocs[0].tokens != vocs[1].tokens:
        log.warning("share_emb ties unrelated tokens, since the vocabularies differ; make a joint one")
    dev_sets = [_read(dev_name(index), paths, vocs) for index, paths in enumerate(zip(s.dev_src, s.dev_dst))]
    test_set = _read("Test", (s.test_src, s.test_dst), vocs) if s.test_src else None
    paths = [s.train_src] if s.train_paste else [s.train_src, s.train_dst]
    corpus = open_corpus(TextCorpus(paths, vocs, s.skip_bad_lines), s.cache_dir)
    budget = s.batch_len if MAKERS[s.batch_maker].has_budget else None
    hold_out = 0 if dev_sets else s.dev_split
    filters = Filters((s.max_srclen, s.max_dstlen), budget, s.max_length_ratio, s.drop_duplicates, hold_out)
    selection = select(corpus, filters)
    for part in filter(None, [*dev_sets, test_set]):
        if count := selection.count_among(part.lines):
            log.warning("%d of the %d pairs in %s also occur in training", count, len(part.batch), part.name)
    if selection.held_out[0]:
        dev_sets = [EvalSet(dev_name(0), selection.held_out, encode_for_scoring(selection.held_out, vocs, "Dev"))]
    plan = Plan(corpus.facts["content"], dev_sets, test_set, None, None)
    if dev_sets:
        scores = LOSS_SCORES + TRANSLATION_SCORES * s.translate_dev
        plan.best_metric = find_metric(s.best_tag, s.best_direction, dev_sets, scores, "best-metric")
        plan.decay_metric = find_metric(s.decay_metric, "auto", dev_sets, scores, "decay-metric")
    elif (s.patience or s.decay_after_batches) and not s.has_limit:
        raise UsageError("there is no dev set to tell when to stop; give --dev-src and --dev-dst, or --epochs")
    else:
        log.warning("There is no dev set, so nothing is scored and no weights are kept as the best")
    return Prepared(ModelSpec(hp, *vocs, selection.typical_length), plan, CostBufferIterator.over(selection, s))


def _read(name: str, paths: tuple[str, str], vocs: tuple[Voc, Voc]) -> EvalSet:
    lines = read_whole(paths)
    return EvalSet(name, lines, encode_for_scoring(lines, vocs, " or ".join(paths)))


def dump_batches(prepared: Prepared, folder: Path, count: int) -> None:
    """A file for each side of each batch, with a line of tokens for each sentence."""
    for number, (batch, _) in enumerate(islice(prepared.stream.batches(Position()), count)):
        for side, voc, suffix in zip(batch.sides, prepared.spec.vocs, ("src", "dst")):
            lines = (" ".join(voc.tokens[index] for index in ids[:-1]) + "\n" for ids in side.tolist())
            write_text(folder / f"batch-{number:05}.{suffix}", "".join(lines))
