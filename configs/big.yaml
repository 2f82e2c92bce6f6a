# The size of Transformer big, for tens of millions of pairs. It suits a joint vocabulary of about 32,000.
# It has the layers and the optimizer that did best on Multi30k. It is untuned, and has not been trained to the end.
hp:
  hid_size: 1024
  ff_size: 2752
  num_heads: 16
  num_layers: 6
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  share_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 1000
  res_dropout: 0.2
  label_smoothing: 0.1
  beam_size: 4
  len_alpha: 0.6
batch-maker: packed
batch-len: 8192
optimizer: muon
optimizer-opts: {weight_decay: 0.1, clip_global_norm: 1}
learning-rate: 0.001
decay-policy: warmup_inverse_sqrt_time
decay-steps: 2000
moving-average: 5000
num-batches: 300000
score-dev-every: 1000
translate-dev: true
translate-dev-every: 5000
patience: 10
checkpoint-every-steps: 5000
keep-checkpoints-max: 5
