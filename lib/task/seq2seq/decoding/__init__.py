"""Decoding turns source lines into translations with a trained model.

A line passes through these files, from the top down:

- `pipeline` has the package `text` split it into sentences and mask their spans (see `raw_line`), unless it goes as is.
- A `segment` encodes each as one `Job` or several (see `jobs`, `pieces` and `glossary`), and decodes the results.
- An engine, `tensorflow_engine` or `ctranslate2_engine`, batches the jobs and shares the batches among the ranks.
- `search` is the TensorFlow engine's loop over output positions, and `strategies` choose each step's tokens.

`serving_graph` wraps the same search for a SavedModel.
"""
