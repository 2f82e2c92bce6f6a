"""Import and export of models, with one file for each format.

The tables `importing.IMPORTERS` and `exporting.EXPORTERS` list the formats.
"""
