# The quickest way that we know to the published BLEU on Multi30k. It is for text that is already split into subwords.
hp:
  hid_size: 128
  ff_size: 256
  num_heads: 4
  num_layers_enc: 4
  num_layers_dec: 2
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  share_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 200
  res_dropout: 0.15
  label_smoothing: 0.2
  beam_size: 5
  len_norm: length
batch-maker: packed
batch-len: 3600
optimizer: muon
optimizer-opts: {weight_decay: 0.2}
learning-rate: 0.01
decay-policy: warmup_linear
decay-steps: 8%
moving-average: 10%
epochs: 14
score-dev-every: 50%
translate-dev: true
translate-dev-every: 100%
checkpoint-every-steps: 25%
keep-checkpoints-max: 3
