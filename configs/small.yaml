# A small model that trains until its dev BLEU stops rising. A command with --ivoc, no config and no hp gets it.
hp:
  hid_size: 256
  ff_size: 512
  num_heads: 4
  num_layers_enc: 4
  num_layers_dec: 2
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 200
  res_dropout: 0.2
  label_smoothing: 0.1
  beam_size: 5
  len_norm: length
batch-len: 3600
optimizer: muon
optimizer-opts: {weight_decay: 0.1}
learning-rate: 0.005
decay-policy: warmup_inverse_sqrt_time
decay-steps: 200
moving-average: 1000
score-dev-every: 500
translate-dev: true
translate-dev-every: 500
patience: 5
checkpoint-every-steps: 500
keep-checkpoints-max: 3
