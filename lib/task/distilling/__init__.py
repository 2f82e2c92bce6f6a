"""`nmt distill`: sequence-level knowledge distillation (Kim and Rush, 2016) into a small, fast student.

`command.py` has the steps in their order.
"""
