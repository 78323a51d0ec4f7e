"""Loading Transformers models, building their prompts, and scoring completions."""
