"""The `decode` command: records to prompts, candidates and predictions."""
