# A small language model that trains until its dev loss stops falling. It is the preset of --model lm.
model: lm
hp:
  hid_size: 128
  ff_size: 256
  num_heads: 4
  num_layers: 4
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 1000
  res_dropout: 0.1
batch-maker: packed
batch-len: 3600
optimizer: muon
optimizer-opts: {weight_decay: 0.1}
learning-rate: 0.008
decay-policy: warmup_inverse_sqrt_time
decay-steps: 50
moving-average: 1000
score-dev-every: 100
patience: 5
checkpoint-every-steps: 500
keep-checkpoints-max: 3
