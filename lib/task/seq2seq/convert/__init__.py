"""Import and export of models, with one file for each format.

The tables `IMPORTERS` in `importing.py` and `EXPORTERS` in `task/exporting.py` list the formats.
"""
