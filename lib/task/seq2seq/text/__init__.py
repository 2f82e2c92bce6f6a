"""Makes text as people write it fit for a model, and puts back what the model must not change. It needs no engine.

- `line` finds a line's protected `spans`, shrinks it to a `skeleton`, and splits that into `sentences`.
- `masking` writes what the model reads for a sentence: in its usual `casing`, and with something in each span's place.
- `restoring` puts the spans into the model's output, and `placing` says where, if the model has not.
- `habits` holds what the training pairs showed, on which all of that depends.
"""
