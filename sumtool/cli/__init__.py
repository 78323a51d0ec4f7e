"""The typer commands: each parses its flags, calls one API function and writes the result."""
