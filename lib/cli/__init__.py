"""The `nmt` command line.

`main.run` imports the module that is named after the subcommand, and calls its `main(argv, ranks)`. That module's
docstring is the text that `nmt COMMAND --help` shows.
"""
