"""Serves decoding.py from OpenNMT-tf's environment: its Transformer and beam search, loaded with our weights.

OpenNMT-tf lacks rotary positions and gated feed-forward layers, so they are added to its layers here.
"""

import json
import os
import sys
from pathlib import Path

TASK, NAME = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int("eigen" not in NAME))

import numpy as np  # noqa: E402
import opennmt  # noqa: E402
import tensorflow as tf  # noqa: E402
from opennmt.layers import SinusoidalPositionEncoder, transformer  # noqa: E402

HP, WEIGHTS, CORES = TASK["hp"], dict(np.load(TASK["weights"])), len(os.sched_getaffinity(0))
WIDTH, HEADS = HP["hid_size"], HP["num_heads"]
OURS = [2, 0, 1]  # Our ids for its padding, start and end.


class Positions(SinusoidalPositionEncoder):
    def _encode(self, positions, depth):
        return super()._encode(tf.convert_to_tensor(positions) - 1, depth)


class Rotated(tf.keras.layers.Layer):
    def __init__(self, dense):
        super().__init__()
        self.dense, self.place = dense, lambda: 0

    def call(self, x):
        depth, length = WIDTH // HEADS, tf.shape(x)[1]
        frequencies = (HP["rotary_base"] ** (-np.arange(0, depth, 2) / depth)).astype(np.float32)
        angles = tf.cast(self.place() + tf.range(length), tf.float32)[:, None, None] * frequencies
        a, b = tf.split(tf.reshape(self.dense(x), [-1, length, HEADS, depth]), 2, 3)
        sin, cos = tf.sin(angles), tf.cos(angles)
        return tf.reshape(tf.concat([a * cos - b * sin, b * cos + a * sin], 3), [-1, length, WIDTH])


class Attention(transformer.MultiHeadAttention):
    def call(self, inputs, memory=None, mask=None, cache=None, training=None):
        if isinstance(self.linear_keys, Rotated):
            self.linear_queries.place = self.linear_keys.place = lambda: tf.shape(cache[0])[2] if cache else 0
        return super().call(inputs, memory, mask, cache, training)


class Gated(tf.keras.layers.Layer):
    def __init__(self, gate, value):
        super().__init__()
        self.gate, self.value = gate, value

    def call(self, x):
        return tf.nn.silu(self.gate(x)) * self.value(x)


def dense(path, activation=None):
    values = [WEIGHTS[f"{path}/{name}"] for name in ("kernel", "bias")[: 1 + HP["dense_bias"]]]
    layer = opennmt.layers.Dense(values[0].shape[1], use_bias=HP["dense_bias"], activation=activation)
    layer.build([None, values[0].shape[0]])
    layer.set_weights(values)
    return layer


def fill_norm(norm, path):
    norm.epsilon = HP["norm_epsilon"] if HP["norm_epsilon"] > 1.001e-5 else 1.001e-5  # Less turns its fused kernel off.
    norm.build([None, None, WIDTH])
    norm.set_weights([WEIGHTS[f"{path}/norm/{name}"] for name in ("scale", "bias")])


def fill(wrapper, path):
    fill_norm(wrapper.input_layer_norm or wrapper.output_layer_norm, path)
    layer = wrapper.layer
    if path.endswith("ffn"):
        is_gated, layer.outer = HP["ffn_type"] == "swiglu", dense(f"{path}/output")
        expand = dense(f"{path}/expand", None if is_gated else tf.nn.relu)
        layer.inner = Gated(dense(f"{path}/gate"), expand) if is_gated else expand
    else:
        wrap = Rotated if HP["rotary_base"] and path.endswith("self") else lambda x: x
        layer.linear_queries, layer.linear_keys = wrap(dense(f"{path}/query")), wrap(dense(f"{path}/key"))
        layer.linear_values, layer.linear_output = dense(f"{path}/value"), dense(f"{path}/output")


def build():
    """For a model with one embedding table, which is also its output layer."""
    table = WEIGHTS["embedding/table"][[*OURS, *range(3, len(WEIGHTS["embedding/table"]))]]
    voc = Path(sys.argv[1]).with_name("opennmt.voc")
    voc.write_text("\n".join(["<blank>", "<s>", "</s>", *map(str, range(3, len(table) - 1))]) + "\n")
    transformer.MultiHeadAttention = Attention
    model = opennmt.models.Transformer(
        num_layers=(HP["num_layers_enc"], HP["num_layers_dec"]),
        num_units=WIDTH,
        num_heads=HEADS,
        ffn_inner_dim=HP["ff_size"],
        position_encoder_class=Positions,
        pre_norm=HP["res_steps"] == "nlda",
        output_layer_bias=False,
    )
    model.initialize({"source_vocabulary": str(voc), "target_vocabulary": str(voc)}, {"beam_width": TASK["beam"]})
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        if HP["normalize_out"]:
            fill_norm(stack.layer_norm, side)
        for index, layer in enumerate(stack.layers):
            fill(layer.self_attention, f"{side}/{index}/self")
            fill(layer.ffn, f"{side}/{index}/ffn")
            if side == "decoder":
                fill(layer.attention[0], f"{side}/{index}/cross")
    model.create_variables()
    model.features_inputter.embedding.assign(table)
    model.decoder.output_layer.kernel.assign(table.T)
    table[1] = 0  # Our decoder starts from zeros.
    model.labels_inputter.embedding.assign(table)
    return model


def main():
    tf.config.threading.set_intra_op_parallelism_threads(CORES)
    tf.config.threading.set_inter_op_parallelism_threads(1 if "intra" in NAME else CORES)
    model = build()
    size = model.labels_inputter.vocabulary_size

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64), tf.TensorSpec([None], tf.int32)])
    def search(ids, length):
        most = TASK["steps"] or 2 * tf.reduce_max(length) + 3
        vars(model)["params"] = {"beam_width": TASK["beam"], "length_penalty": 1.0}
        vars(model)["params"] |= {"maximum_decoding_length": most, "minimum_decoding_length": TASK["steps"]}
        found = model.infer({"ids": ids, "length": length})
        return found["tokens"][:, 0], found["length"][:, 0]

    named = {b"<blank>": 2, b"<s>": 0, b"</s>": 1, b"<unk>": size - 1}
    for request in sys.stdin:
        places, outputs = json.loads(request), {}
        order = sorted(places, key=lambda place: len(TASK["ids"][place]))
        for batch in (order[start : start + TASK["batch"]] for start in range(0, len(order), TASK["batch"])):
            rows = [[OURS.index(index) if index < 3 else index for index in TASK["ids"][place]] for place in batch]
            padded = np.array([row + [0] * (len(rows[-1]) - len(row)) for row in rows])
            tokens, lengths = (x.numpy() for x in search(padded, np.array(list(map(len, rows)), np.int32)))
            for place, row, length in zip(batch, tokens, lengths):
                outputs[place] = [named[token] if token in named else int(token) for token in row[:length]]
        print(json.dumps([outputs[place] for place in places]), flush=True)


main()
