# Word inflection from a few hundred examples.
# They are written as spaced characters and tags (l u u N PL), with one joint word vocabulary.
# The best weights are those that get the most dev words wholly right. --model transformer works too.
model: pointer_generator
hp:
  hid_size: 64
  ff_size: 128
  num_heads: 4
  num_layers: 2
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  share_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 100
  res_dropout: 0.15
  label_smoothing: 0.1
  beam_size: 5
  min_len: 0
# So that the model has seen unknown symbols before it must copy one.
problem-opts: {inp_word_dropout: 0.05, out_word_dropout: 0.15}
batch-maker: packed
batch-len: 500
optimizer: muon
optimizer-opts: {weight_decay: 0.1}
learning-rate: 0.01
decay-policy: warmup_linear
decay-steps: 8%
moving-average: 10%
num-batches: 600
score-dev-every: 10%
best-metric: Dev/sentence_accuracy
