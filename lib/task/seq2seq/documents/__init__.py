"""Translates HTML, PO, XLIFF and SRT files, and changes nothing in them but their text.

A format's reader turns a file into a flat list of pieces, which spell the file when they are joined. `segments.py`
finds the stretches of them that a model can translate as one line, and `segment.py` puts each translation in its place.
"""
