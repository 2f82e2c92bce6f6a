# Transformer base with pre-norm, for millions of pairs and a joint vocabulary of about 32,000.
# These are the usual values for WMT-sized data; this config has not been trained to the end with tickmt.
hp:
  hid_size: 512
  ff_size: 2048
  num_heads: 8
  num_layers: 6
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  share_emb: true
  dwwt: true
  res_dropout: 0.1
  label_smoothing: 0.1
  beam_size: 4
  len_alpha: 0.6
batch-maker: packed
batch-len: 8192
optimizer: adamw
optimizer-opts: {beta2: 0.98, clip_global_norm: 1}
learning-rate: 0.0007
decay-policy: warmup_inverse_sqrt_time
decay-steps: 4000
moving-average: 5000
num-batches: 300000
score-dev-every: 1000
translate-dev: true
translate-dev-every: 5000
patience: 10
checkpoint-every-steps: 5000
keep-checkpoints-max: 5
