"""Turns settings into a run, and holds one folder for each task."""
