"""Writing and reading the input files of tests."""

from pathlib import Path

from sumtool.data.inputs import Input, InputOptions


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_records(source, content=None, **options):
    """Read `source`, after writing `content` to it if that is given."""
    if content is not None:
        write_file(source, content)
    return list(Input(source, InputOptions(**options)))
