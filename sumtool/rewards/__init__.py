"""Reward functions, built from metrics and from users' functions, and their weights."""
