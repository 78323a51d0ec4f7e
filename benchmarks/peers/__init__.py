"""What people would run instead of sumtool. Each module is a script."""
