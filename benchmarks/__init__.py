"""Side-by-side measurements. Each module runs as `python -m benchmarks.NAME`."""
