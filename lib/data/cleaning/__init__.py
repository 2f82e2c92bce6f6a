"""Finds the pairs that would harm a model. `verdict.py` applies the rules, each of which has a file.

Every rule takes its measure from a sample of the corpus itself, so that what is normal there is no fault. The rules
read the cached ids, and decide on whole numbers, so that each machine comes to the same verdict.
"""
