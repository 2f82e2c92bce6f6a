# With --init-from: adapts a model to a few hundred or a few thousand pairs.
# It has been tried only on the Multi30k model; a larger one may want a lower rate.
batch-maker: packed
batch-len: 1000
optimizer: adamw
learning-rate: 0.0005
decay-policy: warmup_linear
decay-steps: 10%
moving-average: 0
num-batches: 200
epochs: 0
patience: 0
score-dev-every: 20%
translate-dev: true
translate-dev-every: 20%
checkpoint-every-steps: 20%
