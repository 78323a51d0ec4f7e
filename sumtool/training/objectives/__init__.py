"""The objectives of `pretrain`, `rl` and `irl`. The trainer treats them all alike."""
