# Multi30k with R-Drop, for the best BLEU. It is for text that is already split into subwords.
# It takes about eight times as long as multi30k-fast.
hp:
  hid_size: 128
  ff_size: 256
  num_heads: 4
  num_layers: 4
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  share_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 200
  res_dropout: 0.2
  label_smoothing: 0.1
  r_drop: 1.25
  beam_size: 5
  len_norm: length
batch-maker: packed
batch-len: 3600
optimizer: muon
optimizer-opts: {weight_decay: 0.1}
learning-rate: 0.008
decay-policy: warmup_linear
decay-steps: 8%
moving-average: 10%
epochs: 48
score-dev-every: 1 epoch
translate-dev: true
translate-dev-every: 25%
checkpoint-every-steps: 1 epoch
keep-checkpoints-max: 3
