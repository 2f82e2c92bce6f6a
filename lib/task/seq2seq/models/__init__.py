"""The networks that translate: the Transformer, the pointer-generator, and ensembles of them."""
