"""Run directories: what a trainer stores, and how later commands read it."""
