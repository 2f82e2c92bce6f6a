# Transformer-Tiny as published for Multi30k (Wu et al. 2021). It is for text that is already split into subwords.
hp:
  hid_size: 128
  ff_size: 256
  num_heads: 4
  num_layers: 4
  res_steps: ldan
  rescale_emb: true
  share_emb: true
  dwwt: true
  res_dropout: 0.3
  label_smoothing: 0.1
  beam_size: 5
  len_norm: length
batch-len: 4096
update-batches: 2
optimizer: adam
optimizer-opts: {beta2: 0.98}
learning-rate: 0.005
decay-policy: warmup_inverse_sqrt_time
decay-steps: 2000
epochs: 140
score-dev-every: 1 epoch
translate-dev: true
translate-dev-every: 10 epochs
checkpoint-every-steps: 1 epoch
keep-checkpoints-max: 10
average-checkpoints: 10
