"""The stages before training: checking the input, matching a stored run, fitting settings."""
