"""The training step of one rank among several, which hides its traffic behind its arithmetic.

The backward pass runs in pieces, and each piece's gradients are summed over the ranks while the next is computed.
Then the ranks share Muon's iterations, and each applies the same update to its own copy of the weights.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import tensorflow as tf

from ..console import log
from ..distributed.buckets import Bucket, fits_float16, plan_buckets
from ..distributed.reducers import Reducer, Tensors
from ..hardware import Hardware
from .optimizers import Optimizer
from .pieces import Pieces, depths
from .problem import Problem
from .shared_muon import SharedMuon
from .step import OUT_OF_MEMORY, BatchTooLargeError, LaneBatches, Scaling, Step, Sums

Terms = list[list[tf.Tensor]]  # Each term has a tensor for each of a bucket's weights, or for each counter.


class ParallelStep(Step):
    """Each call makes one update from all ranks' batches. All ranks build it and call it together.

    Gradients and Muon's results travel in 16 bits if that is the precision on all ranks, or with `compresses`.
    """

    def __init__(
        self,
        problem: Problem,
        optimizer: Optimizer,
        hardware: Hardware,
        reducer: Reducer,
        averages: bool,
        compresses: bool = False,
    ) -> None:
        super().__init__(problem, optimizer, hardware, reducer, averages)
        ranks = reducer.ranks
        # Hosts may differ in what they compute with, but must agree on what they send.
        precisions = set(ranks.allgather(hardware.precision))
        self._sent_dtype = tf.float16 if compresses or "float32" not in precisions else tf.float32
        if precisions != {"bfloat16"}:
            self._muon_dtype = tf.float32
        # No element of an orthogonal matrix is much above 1, so float16 holds those without scaling.
        self._orthogonal_dtype = self._sent_dtype if self._muon_dtype == tf.float32 else self._muon_dtype
        self._has_sent_again = False

        gradients, counters = self._compiled_gradients.graph.structured_outputs
        order = sorted(gradients, key=depths(gradients).__getitem__)
        plan = ranks.broadcast(plan_buckets({name: gradients[name].shape.num_elements() for name in order}))
        shapes = [{name: gradients[name].shape for name in names} for names in plan]
        self._buckets = [Bucket(bucket_shapes, ranks.size, self._compile) for bucket_shapes in shapes]
        self._counter_names = list(counters)
        results = [[gradients[name] for name in names] for names in plan]
        results[0] += counters.values()
        self._pieces = Pieces(self._compiled_gradients, results, self._compile, recomputes=hardware.compile == "step")

        self._velocities = optimizer.muon_velocities
        self.muon = SharedMuon(self._velocities, self._orthogonal_dtype, reducer)
        self._compiled_pack_counters = self._compile(self._pack_counters)
        self._compiled_scaling = self._compile(self._scaling)
        self._compiled_orthogonalise = self._compile(self._orthogonalise)
        self._compiled_muon_update = self._compile(self._muon_update)

    def _make_update(self, batches: Sequence[LaneBatches], rate: tf.Tensor, average_rate: tf.Tensor) -> tf.Tensor:
        """Sums all ranks' gradients and applies them. Returns the results, in the order of `_result_names`."""
        self.seconds_waited = 0.0
        sums = self._sum_over_ranks(batches)
        if not self.muon.rounds:
            return self._compiled_update(sums, rate, average_rate)
        scaling = self._compiled_scaling(sums)
        gradients = sums[0] | scaling.penalised

        def orthogonalise(names: list[str]) -> tf.Tensor:
            velocities = [self._velocities[name].value() for name in names]
            return self._compiled_orthogonalise([gradients[name] for name in names], velocities, scaling.factor)

        return self._compiled_muon_update(sums, scaling, rate, average_rate, self.muon(orthogonalise, self._wait))

    def _sum_over_ranks(self, batches: Sequence[LaneBatches]) -> Sums:
        """Returns the gradients and counters of all ranks' batches. A rank without a batch contributes zeros."""
        own_terms: list[Terms] = []
        counter_terms: Terms = []
        transfers: list[Future[Any]] = []
        has_failed = True
        with suppress(*OUT_OF_MEMORY):  # The error's traceback would keep the batch's tensors alive.
            for terms in self._bucket_terms(batches, counter_terms):
                transfers.append(self._start_sum(len(transfers), terms, self._sent_dtype))
                if self._sent_dtype == tf.float16:
                    own_terms.append(terms)
            has_failed = False
        # A rank that has no batch or no memory sends zeros, since the others expect every bucket.
        for index in range(len(transfers), len(self._buckets)):
            transfers.append(self._start_sum(index, [], self._sent_dtype))
            own_terms.append([])

        own_counters = self._compiled_pack_counters(counter_terms, has_failed)
        counter_transfer = self.reducer.start_sum(own_counters, "counters")
        own_counters.numpy()  # This waits for a GPU, so that its work does not count as waiting for the others.
        gradients, sum_of_squares = self._receive(transfers)
        *counters, failures = tf.unstack(self._wait(counter_transfer))
        if failures:
            raise BatchTooLargeError
        size = sum(bucket.size for bucket in self._buckets)
        if self._sent_dtype == tf.float16 and not fits_float16(float(sum_of_squares), size, self.reducer.ranks.size):
            gradients = self._sum_again_in_float32(own_terms)
        return gradients, dict(zip(self._counter_names, counters))

    def _bucket_terms(self, batches: Sequence[LaneBatches], counter_terms: Terms) -> Iterator[Terms]:
        """Yields what this rank adds to each bucket, as soon as its last batch has got that far.

        The counters of each lane and batch are appended to `counter_terms`.
        """
        earlier: list[Terms] = [[] for _ in self._buckets]
        for number, lane_batches in enumerate(batches, 1):
            passes = [self._pieces(sides) for sides in lane_batches]
            for index, bucket in enumerate(self._buckets):
                results = list(self._lanes.map(next, passes)) if len(passes) > 1 else [next(passes[0])]
                if index == 0:
                    counter_terms += [result[len(bucket.shapes) :] for result in results]
                terms = earlier[index] + [result[: len(bucket.shapes)] for result in results]
                if number == len(batches):
                    earlier[index] = []
                    yield terms
                else:
                    earlier[index] = [self._compiled_add(terms)] if len(terms) > 1 else terms

    def _pack_counters(self, terms: Terms, has_failed: bool) -> tf.Tensor:
        """Returns a vector with each counter's sum over the `terms`, and then 1 if this rank `has_failed`."""
        counters = tf.reduce_sum(tf.reshape(tf.convert_to_tensor(terms, tf.float32), [-1, len(self._counter_names)]), 0)
        return tf.concat([counters, [float(has_failed)]], 0)

    def _start_sum(self, index: int, terms: Terms, dtype: tf.DType) -> Future[Any]:
        return self.reducer.start_sum(self._buckets[index].pack(terms, dtype), f"bucket_{index}_{dtype.name}")

    def _receive(self, transfers: list[Future[Any]]) -> tuple[Tensors, tf.Tensor]:
        """Returns the summed gradients from the buckets' `transfers`, and the sum of their squares."""
        gradients: Tensors = {}
        squares = []
        for bucket in self._buckets:
            bucket_gradients, sum_of_squares = bucket.unpack(self._wait(transfers.pop(0)))
            gradients |= bucket_gradients
            squares.append(sum_of_squares)
        return gradients, tf.add_n(squares)

    def _sum_again_in_float32(self, own_terms: list[Terms]) -> Tensors:
        """Returns the summed gradients of an update for which float16's range was too narrow."""
        # In float16 the gradients themselves overflow now and then, which is no news.
        if not self._has_sent_again and self.hardware.precision != "float16":
            log.info("An update's gradients did not fit 16 bits; any such update is summed again in 32")
        self._has_sent_again = True
        gradients, _ = self._receive([self._start_sum(*bucket, tf.float32) for bucket in enumerate(own_terms)])
        return gradients

    def _wait(self, transfer: Future[Any]) -> tf.Tensor:
        began = time.monotonic()
        result = self.reducer.wait(transfer)
        self.seconds_waited += time.monotonic() - began
        return result

    def _orthogonalise(self, gradients: list[tf.Tensor], velocities: list[tf.Tensor], factor: tf.Tensor) -> tf.Tensor:
        clipped = [self._clip(gradient * factor) for gradient in gradients]
        lanes = self.hardware.lanes
        stack = self.optimizer.orthogonal_directions(clipped, velocities, self._as_kernel, self._muon_dtype, lanes)
        return tf.cast(stack, self._orthogonal_dtype)

    def _muon_update(
        self, sums: Sums, scaling: Scaling, rate: tf.Tensor, average_rate: tf.Tensor, stacks: list[tf.Tensor]
    ) -> tf.Tensor:
        return self._scaled_update(sums, scaling, rate, average_rate, list(zip(self.muon.names, stacks)))
