"""The `score` command: means, confidence intervals and paired tests over metric values."""
