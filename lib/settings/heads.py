"""Says which attention layers have gates on their heads, and defines the gates' constants and the pruning options."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import UsageError, unknown
from .schema import setting

AttentionType = Literal["enc-self", "dec-self", "dec-enc"]
AliveHeads = dict[str, list[list[int]] | None]
# Each type of attention is this sublayer in every layer of this stack.
PLACES = {"enc-self": ("encoder", "self"), "dec-self": ("decoder", "self"), "dec-enc": ("decoder", "cross")}
GATE_WEIGHT = "gates/log_alpha"  # The name of a layer's learnt gates ends in this.

# The hard concrete distribution stretches (0, 1) to (GATE_LOW, GATE_HIGH), so that clipping gives exactly 0 and 1.
GATE_LOW = -0.1
GATE_HIGH = 1.1
GATE_TEMPERATURE = 0.33
OPEN_LOG_ALPHA = math.log(GATE_HIGH / -GATE_LOW)  # Outside training, a gate is 1 from here on, and 0 below minus this.


class GatedLayer(NamedTuple):
    """An attention layer whose heads have gates."""

    type: str
    number: int  # The layer's place in its stack, from 0.
    alive: Sequence[int] | None  # Each head's fixed gate, or None if the gates are learnt.

    @property
    def path(self) -> str:
        """The prefix of the layer's weight names, such as encoder/0/self."""
        stack, sublayer = PLACES[self.type]
        return f"{stack}/{self.number}/{sublayer}"

    @property
    def weight_name(self) -> str:
        """The name of its learnt gates."""
        return f"{self.path}/{GATE_WEIGHT}"


def list_gated_layers(
    concrete: Sequence[str], alive: AliveHeads, depths: Mapping[str, int], heads: int
) -> list[GatedLayer]:
    """Checks the hp `concrete_heads` and `alive_heads`, for a model with these `depths` by type of attention."""
    for name, types in (("concrete_heads", concrete), ("alive_heads", alive)):
        if strange := [kind for kind in types if kind not in depths]:
            raise unknown(f"type of attention for this model in hp {name}:", strange[0], depths)
    layers = []
    for kind, depth in depths.items():
        rows = alive.get(kind)
        if rows is not None and kind in concrete:
            raise UsageError(
                f"{kind} is in both hp concrete_heads and alive_heads; to drop what was inherited, "
                f"give 'concrete_heads': [] or 'alive_heads': {{'{kind}': None}}"
            )
        if kind in concrete:
            layers += [GatedLayer(kind, number, None) for number in range(depth)]
        elif rows is not None:
            if len(rows) != depth or any(len(row) != heads or set(row) - {0, 1} for row in rows):
                raise UsageError(
                    f"hp alive_heads: {kind} needs a list for each of its {depth} layers, "
                    f"with a 0 or a 1 for each of the {heads} heads"
                )
            layers += [GatedLayer(kind, number, row) for number, row in enumerate(rows)]
    return layers


@dataclass(frozen=True)
class PruningOptions:
    """The keys of `problem-opts` that the problem `concrete` reads."""

    concrete_coef: float = setting(0.1, "concrete: weight of the penalty on open heads.")
    gate_rate: float = setting(0.1, "concrete: the gates' highest learning rate; 0 for that of the other weights.")
