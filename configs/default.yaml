# Chooses the vocabulary, the model and the schedule from the corpus and the budget.
# These are the settings that never vary. The rules for the others are in tickmt/task/rules.py.
hp:
  res_steps: nlda
  normalize_out: true
  rescale_emb: true
  dwwt: true
  dense_bias: false
  ffn_type: swiglu
  rotary_base: 200
  beam_size: 5
  len_norm: length
clean: true
batch-maker: packed
first-weights: corpus
optimizer: muon
optimizer-opts: {quick: true, per_neuron: true}
decay-policy: warmup_linear
decay-steps: 8%
moving-average: 10%
translate-dev: true
checkpoint-every-steps: 10%
keep-checkpoints-max: 3
