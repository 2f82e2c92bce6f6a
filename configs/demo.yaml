# The generated corpus of `make demo`: about a minute on two cores.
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
  rotary_base: 200
  res_dropout: 0
  beam_size: 4
batch-len: 1500
batch-maker: packed
optimizer: muon
learning-rate: 0.012
decay-policy: warmup_linear
decay-steps: 8%
num-batches: 600
dev-split: 200
score-dev-every: 50%
translate-dev: true
translate-dev-every: 50%
