"""The Transformer and the pointer-generator: their training, decoding, import and export."""
