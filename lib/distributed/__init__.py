"""Lets the processes of a job, which are called ranks, exchange messages, get their batches and sum gradients."""
