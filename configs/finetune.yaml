# Adapts the model of --init-from to your own pairs. It runs as long as their number, or the budget, suggests.
# These are the settings that never vary. The rules for the others are in tickmt/task/rules.py.
batch-maker: packed
problem-opts: {softmax_words: 0}
optimizer: adamw
learning-rate: 0.0005
decay-policy: warmup_linear
decay-steps: 10%
moving-average: 0
patience: 0
checkpoint-every-steps: 20%
