# Minimum risk training: tunes the model of --init-from for BLEU, on its own sampled translations.
# The starting weights are scored first, and stay the run's best unless a dev translation beats them.
problem: mrt
problem-opts:
  num_hypos: 8
  target_in_hypos: false
  softmax_words: 0
  # A model that was trained with label smoothing draws nonsense at the temperature 1.
  hypo_inference_flags: {sampling_temperature: 0.6}
batch-maker: packed
batch-len: 500
update-batches: 0
optimizer: adam
optimizer-opts: {beta1: 0.9, beta2: 0.98, epsilon: 1.0e-12, weight_decay: 0, sync_every_steps: 0}
learning-rate: 0.00005
decay-policy: warmup_linear
decay-steps: 10%
decay-after-batches: 0
moving-average: 0
num-batches: 1000
epochs: 0
patience: 0
checkpoint-every-steps: 25%
score-dev-every: 25%
translate-dev-every: 25%
