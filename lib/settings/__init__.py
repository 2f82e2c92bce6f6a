"""Defines each setting once, as a field of a dataclass that is called a *record*.

`training` and `model` hold the records, and `schema` checks values against them. `sources` reads values from flags and
YAML files, and `layering` puts one source over another. `task/configure.py` combines them for a run: flags win over the
user's config file, that over the recipe, and that over the defaults here.

The flag `--batch-len` and the YAML key `batch-len` are the field `batch_len`. Search for that to find its use.
"""
