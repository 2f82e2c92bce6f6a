"""The shipped configs, installed as `tickmt.configs`."""
