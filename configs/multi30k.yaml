# A small corpus of raw text, such as Multi30k. It suits a joint subword vocabulary of about 8,000.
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
score-dev-every: 1 epoch
translate-dev: true
translate-dev-every: 5 epochs
checkpoint-every-steps: 1 epoch
keep-checkpoints-max: 3
