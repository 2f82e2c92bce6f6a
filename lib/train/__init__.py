"""The training loop, its step, checkpoints and tickers. It knows a `Problem`, and nothing of any task."""
