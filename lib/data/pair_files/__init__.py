"""Reads files that hold both languages: translation memories, catalogs, tables and data sets.

1. A reader for each format yields the `Entry`s of `entries`: `tmx`, `xliff`, `catalogs`, `delimited`, `workbook` and
   `records`. The first two share `inline`. The last three share `columns`, which picks two columns of a table.
2. `reading` turns the entries of any number of files into pairs that all run in one direction.
3. `extract` keeps those in the cache as two plain files, so that nothing after it knows about formats.

`plain` tells such files from plain text.
"""
