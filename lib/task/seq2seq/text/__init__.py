"""Makes text as people write it fit for a model, and puts back what the model must not change. It needs no engine."""
