#!/usr/bin/env python3
"""The `nmt` command, for scripts that call it as `python nmt.py`."""

from tickmt.cli.main import main

if __name__ == "__main__":
    main()
