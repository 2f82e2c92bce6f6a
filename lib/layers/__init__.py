"""The layers and losses that every network is built from. Activations are [tokens, width], without padding."""
