"""The names that a built-in model's weights will have, so that globs can be checked before TensorFlow is loaded."""

from collections.abc import Iterator

from ..settings.model import ModelHp


def dense_names(scope: str, has_bias: bool) -> list[str]:
    """Names the weights of a dense layer."""
    return [f"{scope}/kernel", f"{scope}/bias"] if has_bias else [f"{scope}/kernel"]


def stack_names(scope: str, hp: ModelHp, depth: int, has_source: bool) -> Iterator[str]:
    """Names the weights of an encoder or a decoder, without its embedding tables."""
    if hp.inp_emb_bias and not has_source:
        yield f"{scope}/embedding/bias"
    if hp.emb_size != hp.hid_size:
        yield f"{scope}/widen/kernel"
    attention = ("query", "key", "value", "output")
    feed_forward = ("expand", "gate", "output") if hp.ffn_type == "swiglu" else ("expand", "output")
    sublayers = {"self": attention, "cross": attention if has_source else (), "ffn": feed_forward}
    for layer in range(depth):
        for sublayer, projections in sublayers.items():
            for projection in projections:
                yield from dense_names(f"{scope}/{layer}/{sublayer}/{projection}", hp.dense_bias)
            if projections and "n" in hp.res_steps:
                yield from _norm_names(f"{scope}/{layer}/{sublayer}")
    if hp.normalize_out:
        yield from _norm_names(scope)


def output_names(hp: ModelHp) -> Iterator[str]:
    """Names the weights of the output layer."""
    if not hp.dwwt:
        yield "output/table"
    elif hp.emb_size != hp.hid_size:
        yield "output/narrow/kernel"
    if hp.loss_bias:
        yield "output/bias"


def _norm_names(scope: str) -> list[str]:
    return [f"{scope}/norm/scale", f"{scope}/norm/bias"]
