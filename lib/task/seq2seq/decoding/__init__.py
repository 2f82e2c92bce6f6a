"""Decoding turns source lines into translations with a trained model.

A line passes through these files, from the top down:

- `pipeline` encodes it as one `Job` or several (see `jobs`, `pieces` and `glossary`), and decodes the results as text.
- An engine, `tensorflow_engine` or `ctranslate2_engine`, batches the jobs and shares the batches among the ranks.
- `search` is the TensorFlow engine's loop over output positions, and `strategies` choose each step's tokens.

`serving_graph` wraps the same search for a SavedModel.
"""
