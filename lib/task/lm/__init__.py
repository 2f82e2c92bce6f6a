"""The language model: its windows of text, its network and its scores."""
