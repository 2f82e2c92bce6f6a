"""Prunes attention heads (Voita et al., 2019): the problem that closes their gates, and the ticker that shows them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.text.summary_v2 import text_pb

from ..console import log
from ..data.ragged import Array
from ..layers.gates import expected_open_heads
from ..settings.span import Span
from ..train.run import Run
from ..train.tickers.base import Ticker
from .gate_weights import gates_by_type
from .model_set import ModelSet, NamedModel
from .problem import DefaultProblem


class ConcreteProblem(DefaultProblem):
    """Adds `concrete_coef` times the expected number of open heads in a gated layer to the loss."""

    prefers_latest = True  # The dev scores are best before any head has closed.

    def penalty(self) -> tf.Tensor:
        """Returns the penalty on open heads."""
        return self.options.concrete_coef * concrete_reg([self.weights[name] for name in self.gate_names])

    def peak_rates(self) -> dict[str, float]:
        """Gives the gates their own rate, since they must move thousands of times as far as other weights do."""
        rate = self.options.gate_rate
        return dict.fromkeys(self.gate_names, rate) if rate else {}


def concrete_reg(log_alphas: list[tf.Variable]) -> tf.Tensor:
    """Returns the expected number of open heads, as a mean over the layers with these `log_alphas`, each [heads]."""
    return tf.add_n([expected_open_heads(log_alpha) for log_alpha in log_alphas]) / len(log_alphas)


@dataclass
class HeadsTicker(Ticker):
    """Logs which heads are open in the weights that translate: at the start, at each interval and at the end."""

    models: ModelSet[Any]
    interval: Span

    def on_started(self, run: Run) -> None:
        """Logs the first gates, or those of a step whose launch died before it got to them."""
        if not run.clock.step or run.is_due(self.interval):
            self._log(run)

    def after_train_batch(self, run: Run) -> None:
        """Logs the gates if that is due."""
        if run.is_due(self.interval):
            self._log(run)

    def after_decisions(self, run: Run) -> None:
        """Logs the last gates, if the run has finished between two intervals."""
        if run.is_finished and not run.is_due(self.interval):
            self._log(run)

    def _log(self, run: Run) -> None:
        for model in self.models.models:
            if model.spec.hp.gated_layers:
                _log_model(run, model)


def _log_model(run: Run, model: NamedModel[Any]) -> None:
    hp = model.spec.hp
    weights = run.step.average or run.step.weights
    gates = gates_by_type(hp, weights, model.prefix)
    counts = {kind: int(np.count_nonzero(values)) for kind, values in gates.items()}
    scalars: dict[str, float] = {"open": sum(counts.values()), **counts}
    if hp.concrete_heads:
        learnt = np.concatenate([gates[kind] for kind in hp.concrete_heads])
        scalars["sparsity_rate"] = float(np.mean(learnt > 0))
        scalars["concrete_reg"] = float(concrete_reg([weights[model.prefix + name] for name in hp.gate_names]))
    group = f"Heads{model.options.dev_suffix or ''}"
    run.log({f"{group}/{name}": value for name, value in scalars.items()})
    run.notify("on_summary", text_pb(f"{group}/gates", _markdown_table(gates, hp.num_heads)))
    if hp.concrete_heads:
        shares = ", ".join(f"{kind} {counts[kind]} of {values.size}" for kind, values in gates.items())
        log.info("step %d | %s open: %s", run.clock.step, group, shares)


def _markdown_table(gates: dict[str, Array], heads: int) -> str:
    """Returns a table with a row for each layer and a column for each head. A closed head has a dash."""
    rows = [["Layer", *(f"Head {head}" for head in range(heads))], ["---"] * (1 + heads)]
    for kind, values in gates.items():
        for number, layer in enumerate(values):
            rows.append([f"{kind} {number}", *(f"{gate:.2g}" if gate else "–" for gate in layer)])
    return "".join(f"{' | '.join(row)}\n" for row in rows)
