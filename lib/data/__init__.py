"""Turns text files into batches of ids, with NumPy only. Training text passes through the modules in this order.

1. `pair_files` makes plain text of other formats, `text` reads tidy lines, and `text_field` encodes them with a `voc`.
2. `cache` keeps the ids of a whole corpus on the disk, and `selection` chooses the lines that are trained on.
3. `examples` presents those lines, or a mixture of corpora, to the stream.
4. `stream` draws them in the order of `shuffle`, and has a batch maker from `batching` cut them into batches.
5. `packing` lays a batch out as the arrays that a model takes.

A *column* is one language's text in a corpus. A *side* is one sequence of ids in an example, such as its source, a
factor of that, or its target. An example's *size* is the length of its longest side.
"""
