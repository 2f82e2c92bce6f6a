"""`nmt evaluate --everyday`: a test set again as people type it, and how much of its clean score a model keeps."""
