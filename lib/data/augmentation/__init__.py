"""Varies the training pairs afresh in each epoch, as a function of the seed, the epoch and the line alone.

All work on text is done once, for the words of a sample of the corpus (`survey`). While training, a change only looks
words up by their ids and returns `Edits`, for thousands of pairs at a time.
"""
