"""Cuts a traced function into pieces that run one after another, each of which gives some of its results.

Horovod cannot run inside XLA, so this is how a gradient can be sent while the backward pass goes on. The cuts are made
in the traced graph, so no model or problem needs to know of them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import tensorflow as tf

_COLOCATION = "_class"  # This attribute names other operations, which may lie in another piece.


class _Piece(NamedTuple):
    """A compiled piece. It takes the tensors of the whole graph that are named `inputs`, and gives the `outputs`."""

    function: Any
    inputs: list[str]
    outputs: list[str]
    results: list[str]  # These outputs, or tensors of earlier pieces, are the caller's.
    spent: set[str]  # No later piece needs these.


class Pieces:
    """Computes the tensors of a concrete `function`'s graph that `results` lists for each piece, as early as it can.

    `compile_piece` makes a `tf.function`. With `recomputes`, each piece works out for itself what follows from the
    arguments alone, such as dropout's masks. That suits XLA, which then never has to store those.
    """

    def __init__(
        self,
        function: Any,
        results: Sequence[Sequence[tf.Tensor]],
        compile_piece: Callable[..., Any],
        recomputes: bool,
    ) -> None:
        self._function = function  # It owns the functions that its operations call.
        graph = function.graph
        self._captures = {inner.name: outer for outer, inner in graph.captures}
        self._arguments = [tensor.name for tensor in graph.inputs if tensor.name not in self._captures]
        order = _in_order(graph)
        repeated = _repeated_operations(order, recomputes)
        members = _assign_operations(graph, results, repeated)

        # What a piece has to give depends on the later ones, so the last is built first.
        self._pieces: list[_Piece] = []
        needed_later: dict[str, tf.Tensor] = {}
        for operations, own_results in zip(reversed(members), reversed(results)):
            read = {tensor.name: tensor for operation in operations for tensor in operation.inputs}
            read |= {tensor.name: tensor for tensor in own_results}
            inputs = {name: x for name, x in read.items() if x.op not in operations and name not in self._captures}
            wanted = needed_later | {tensor.name: tensor for tensor in own_results}
            outputs = {name: tensor for name, tensor in wanted.items() if tensor.op in operations}
            ordered = [operation for operation in order if operation in operations]
            compiled = self._compile(ordered, list(inputs.values()), list(outputs.values()), compile_piece)
            spent = {name for name in inputs | outputs if name not in needed_later}
            self._pieces.insert(0, _Piece(compiled, list(inputs), list(outputs), [x.name for x in own_results], spent))
            needed_later = {name: tensor for name, tensor in needed_later.items() if name not in outputs} | inputs

    def __call__(self, *arguments: Any) -> Iterator[list[tf.Tensor]]:
        """Runs one piece each time that it is advanced, and yields that piece's results."""
        values = dict(zip(self._arguments, map(tf.constant, tf.nest.flatten(arguments)), strict=True)) | self._captures
        for piece in self._pieces:
            values.update(zip(piece.outputs, piece.function(*(values[name] for name in piece.inputs))))
            results = [values[name] for name in piece.results]
            for name in piece.spent:
                del values[name]
            yield results

    def _compile(
        self,
        operations: list[tf.Operation],
        inputs: list[tf.Tensor],
        outputs: list[tf.Tensor],
        compile_piece: Callable[..., Any],
    ) -> Any:
        """Returns a concrete function from `inputs` to `outputs`, which is made of copies of the `operations`."""

        def piece(*arguments: tf.Tensor) -> list[tf.Tensor]:
            graph = tf.no_op().graph  # This is the graph that is being traced.
            values = self._captures | {x.name: _unwrap(x, argument) for x, argument in zip(inputs, arguments)}
            copies: dict[tf.Operation, tf.Operation] = {}
            for operation in operations:
                after = [copies[other] for other in operation.control_inputs if other in copies]
                copies[operation] = _copy(operation, graph, [values[x.name] for x in operation.inputs], after)
                values.update(zip((x.name for x in operation.outputs), copies[operation].outputs))
            return [_wrap(x, values[x.name]) for x in outputs]

        return compile_piece(piece).get_concrete_function(*map(_wrapped_spec, inputs))


def depths(tensors: dict[str, tf.Tensor]) -> dict[str, int]:
    """Returns the length of the longest chain of operations that leads to each of a graph's `tensors`."""
    lengths: dict[tf.Operation, int] = {}
    for operation in _in_order(next(iter(tensors.values())).graph):
        lengths[operation] = 1 + max((lengths[other] for other in _needs(operation)), default=0)
    return {name: lengths[tensor.op] for name, tensor in tensors.items()}


def _needs(operation: tf.Operation) -> list[tf.Operation]:
    return [tensor.op for tensor in operation.inputs] + operation.control_inputs


def _in_order(graph: tf.Graph) -> list[tf.Operation]:
    """Returns the graph's operations, each after those that it needs."""
    return list(TopologicalSorter({op: _needs(op) for op in graph.get_operations()}).static_order())


def _repeated_operations(order: Iterable[tf.Operation], recomputes: bool) -> set[tf.Operation]:
    """Returns the operations that each piece runs for itself.

    They are the constants, and with `recomputes` all that follows from those, from the arguments and from shapes.
    """
    repeated: set[tf.Operation] = set()
    for operation in order:
        if operation.type == "Const":
            repeated.add(operation)
        is_pure = operation.inputs and not operation.op_def.is_stateful
        has_inputs_at_hand = all(x in repeated or x.type in ("Placeholder", "Shape") for x in _needs(operation))
        if recomputes and is_pure and has_inputs_at_hand:
            repeated.add(operation)
    return repeated


def _assign_operations(
    graph: Any, results: Sequence[Sequence[tf.Tensor]], repeated: set[tf.Operation]
) -> list[set[tf.Operation]]:
    """Returns each piece's operations: those that its results need and no earlier piece has, and `repeated` ones."""
    goals = [[tensor.op for tensor in tensors] for tensors in results]
    goals[-1] += graph.control_outputs  # These run for their effects, such as a change to a problem's state.
    done = {tensor.op for tensor in graph.inputs}
    members = []
    for waiting in goals:
        operations: set[tf.Operation] = set()
        while waiting:
            operation = waiting.pop()
            if operation not in done and operation not in operations:
                operations.add(operation)
                waiting += _needs(operation)
                if operation not in repeated:
                    waiting += _followers(operation)
        members.append(operations)
        done |= operations - repeated
    return members


def _followers(operation: tf.Operation) -> Iterator[tf.Operation]:
    """Yields the readers of an operation's outputs that must be in its piece.

    A tensor is not to be kept only for its shape, and the lists that a loop leaves for its gradient cannot leave XLA.
    """
    for tensor in operation.outputs:
        for reader in tensor.consumers():
            if reader.type == "Shape" or tensor.dtype == tf.variant:
                yield reader


def _copy(operation: tf.Operation, graph: tf.Graph, inputs: list[tf.Tensor], after: list[tf.Operation]) -> tf.Operation:
    """Adds a copy of `operation` to `graph`. It reads `inputs`, and runs `after` those."""
    attributes = {name: value for name, value in operation.node_def.attr.items() if name != _COLOCATION}
    dtypes = [tensor.dtype for tensor in operation.outputs]
    with tf.device(operation.device), tf.control_dependencies(after):
        copy = graph.create_op(operation.type, inputs, dtypes, attrs=attributes)
    for original, tensor in zip(operation.outputs, copy.outputs):
        tensor.set_shape(original.shape)
    return copy


def _is_shape(tensor: tf.Tensor) -> bool:
    return bool(tensor.op.type == "Shape")


def _wrap(original: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Returns the form in which a tensor leaves its piece: a shape travels as an empty tensor [0, *shape].

    XLA must know shapes when it compiles. Given as numbers, each would make the host wait for the GPU to read them.
    """
    return tf.zeros(tf.pad(value, [[1, 0]])) if _is_shape(original) else value


def _unwrap(original: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.shape(value, original.dtype)[1:], original.shape) if _is_shape(original) else value


def _wrapped_spec(original: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec(None) if _is_shape(original) else tf.TensorSpec(original.shape, original.dtype)
