"""Training by maximum likelihood, RL and inverse RL. Start at `pipeline.run_training`."""
