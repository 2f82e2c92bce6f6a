# Prunes the encoder's attention heads in the model of --init-from. A higher concrete_coef closes more of them.
hp:
  concrete_heads: [enc-self]
problem: concrete
optimizer: muon
learning-rate: 0.001
decay-policy: warmup_linear
decay-steps: 5%
decay-after-batches: 0
moving-average: 0
num-batches: 1000
epochs: 0
patience: 0
score-dev-every: 10%
translate-dev-every: 50%
checkpoint-every-steps: 20%
