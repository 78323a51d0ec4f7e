"""Partitions of an input: stdin, a file, or the files in a directory."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from sumtool.data.files import File, ForeignFileError, Rows
from sumtool.data.formats import (
    ARCHIVE_EXTENSIONS,
    UNSUPPORTED_EXTENSIONS,
    get_compression,
    get_format_extension,
    get_stem,
)
from sumtool.data.members import list_files, select_members
from sumtool.data.normalization import normalize_row
from sumtool.data.readers import (
    DOCUMENT_READERS,
    RICH_TEXT_READERS,
    get_reader,
    read_jsonl,
    read_text,
)
from sumtool.data.split_names import infer_file_split, infer_member_splits, label_rows, parse_split
from sumtool.errors import InputError, summarize_error
from sumtool.records import SPLITS
from sumtool.utils.logging import log_info

# Builds a `File` with the user's options from a name and a stream.
FileFactory = Callable[[str, IO[bytes]], File]

MAX_ARCHIVE_NESTING = 4


@dataclass(frozen=True)
class Partition:
    """Rows that are read together.

    Attributes:
        read_rows: Starts reading the rows.
        split: The split of the rows that have none of their own.
        count_rows: Returns the approximate row count, or None if counting is slow.
        paths: The files and directories that the rows come from.
        allows_lookahead: Whether rows may have their own splits and can be read without waiting.
    """

    read_rows: Callable[[], Rows]
    split: str | None = None
    count_rows: Callable[[], int | None] = lambda: None
    paths: tuple[Path, ...] = ()
    allows_lookahead: bool = False


def build_stdin_partition(build_file: FileFactory, is_text: bool) -> Partition:
    """Return the partition for stdin, which holds JSONL, or one document if `is_text`."""
    if sys.stdin.isatty() and not is_text:
        raise InputError("no input. Name a corpus, file or directory, or pipe records in.")
    paths: tuple[Path, ...] = ()
    with suppress(OSError):
        if (redirected := Path(f"/dev/fd/{sys.stdin.fileno()}")).is_file():
            paths = (redirected.resolve(),)
    file = replace(build_file("stdin", sys.stdin.buffer), document_id="stdin")
    return Partition(partial(read_text if is_text else read_jsonl, file), paths=paths)


def list_partitions(
    path: Path, build_file: FileFactory, file_splits: Mapping[Path, str | None] | None = None
) -> list[Partition]:
    """Return a partition for each data file at or under `path`, in split order.

    Args:
        path: A file or a directory.
        build_file: Builds a `File` with the user's options.
        file_splits: If `path` is one of several inputs, the result of `infer_file_splits` for all.
            A document's id then starts with `path`, to tell it from those of the other inputs.
    """
    qualifies_ids = file_splits is not None

    def holds_records(member: PurePath) -> bool:
        with (path / member).open("rb") as stream:
            return _holds_records(build_file(str(path / member), stream), 0)

    if file_splits and path in file_splits:
        requires_split = any(file_splits.values()) and not file_splits[path]
        return [_build_file_partition(path, file_splits[path], build_file, None, requires_split)]
    if not path.is_dir():
        is_document = get_format_extension(path) in DOCUMENT_READERS
        split = None if is_document else infer_file_split(get_stem(path))
        document_path = path if qualifies_ids and is_document else None
        return [_build_file_partition(path, split, build_file, document_path)]
    splits = select_members(list_files(path), str(path), holds_records)
    has_splits = any(splits.values())
    default_split = None if has_splits else parse_split(path.name)
    unrecognized: list[Partition] = []
    partitions: list[Partition] = []
    for member, split in splits.items():
        split = split or default_split
        requires_split = has_splits and not split
        id_path = path / member if qualifies_ids else member
        partition = _build_file_partition(path / member, split, build_file, id_path, requires_split)
        partition = replace(partition, paths=(path, *partition.paths))
        (unrecognized if requires_split else partitions).append(partition)
    # An unrecognized file is an error unless its rows have splits, so it is read first.
    return unrecognized + sort_by_split(partitions)


def infer_file_splits(paths: Iterable[Path]) -> dict[Path, str | None]:
    """Return the split of each file of records in `paths`, as if they were in one directory."""
    files = [p for p in paths if p.is_file() and get_format_extension(p) not in DOCUMENT_READERS]
    # A directory that all files share, such as ~/dev, does not tell their splits apart.
    uses_parents = len({path.parent for path in files}) > 1
    names = {p: [get_stem(p), p.parent.name] if uses_parents else [get_stem(p)] for p in files}
    return infer_member_splits(names, "the inputs", skips_additional=False)


def sort_by_split(partitions: list[Partition]) -> list[Partition]:
    """Return `partitions` in the order train, validation, test, unlabelled."""
    return sorted(partitions, key=lambda partition: (*SPLITS, None).index(partition.split))


def _build_file_partition(
    path: Path,
    split: str | None,
    build_file: FileFactory,
    member: PurePath | None = None,
    requires_split: bool = False,
) -> Partition:
    extension = get_format_extension(path)
    if extension in UNSUPPORTED_EXTENSIONS:
        raise InputError(
            f"{path}: sumtool does not read {extension} files. "
            "Save it as CSV, .xlsx, .docx, PDF or text."
        )

    def read_rows() -> Rows:
        with path.open("rb") as stream:
            file = build_file(str(path), stream)
            rows = (
                _read_member(file, member, 0)
                if member
                else _read_file(replace(file, document_id=_get_document_name(path)), 0)
            )
            yield from label_rows(rows, None, file.renames, True) if requires_split else rows

    allows_lookahead = extension not in DOCUMENT_READERS and path.is_file()
    return Partition(read_rows, split, partial(_count_rows, path), (path,), allows_lookahead)


def _count_rows(path: Path) -> int | None:
    if get_format_extension(path) in DOCUMENT_READERS:
        return 1
    if path.suffix == ".parquet":
        from pyarrow import ArrowException, parquet

        with suppress(ArrowException):  # The reader reports the error.
            return parquet.read_metadata(path).num_rows
    if path.suffix == ".jsonl" and path.is_file():
        with path.open("rb") as stream:
            return sum(block.count(b"\n") for block in iter(partial(stream.read, 1 << 20), b""))
    return None


def _get_document_name(path: PurePath) -> str:
    return path.name if path.suffix.lower() in RICH_TEXT_READERS else path.stem


def _holds_records(file: File, depth: int) -> bool:
    """Return whether the first row of `file` has a text field. Invalid JSONL counts too."""
    try:
        for location, row in _read_file(file, depth):
            fields = normalize_row(row, location, file.renames)
            return not fields.keys().isdisjoint(("source", "reference", "prediction"))
    except InputError:
        return get_format_extension(file.name) not in (
            ".csv",
            ".tsv",
            ".xlsx",
            ".xlsm",
            ".json",
            ".xml",
        )
    return False


def _read_member(file: File, member: PurePath, depth: int) -> Rows:
    # A document's id includes its directory, because file names may repeat.
    document_id = (member.parent / _get_document_name(member)).as_posix()
    try:
        yield from _read_file(replace(file, document_id=document_id), depth)
    except ForeignFileError as error:
        log_info(f"Skipped 1 file: {error}")


def _read_file(file: File, depth: int) -> Rows:
    if depth > MAX_ARCHIVE_NESTING:
        raise InputError(
            f"{file.name}: archives are nested beyond the limit of {MAX_ARCHIVE_NESTING}. "
            "Extract the outer ones."
        )
    extension = get_format_extension(file.name)
    if get_compression(file.name) or extension in ARCHIVE_EXTENSIONS:
        return _read_compressed(file, extension, depth)
    return get_reader(extension)(file)


def _read_compressed(file: File, extension: str, depth: int) -> Rows:
    """Read a compressed file or an archive without extracting anything to disk."""
    import tarfile
    import zipfile

    from xopen import xopen

    try:
        if extension == ".zip":
            with zipfile.ZipFile(file.stream) as zipped:
                entries = {PurePath(e.filename): e for e in zipped.infolist() if not e.is_dir()}
                yield from _read_archive(file, entries, zipped.open, depth)
        elif extension in ARCHIVE_EXTENSIONS:
            with tarfile.open(fileobj=file.stream) as archive:
                members = {PurePath(entry.name): entry for entry in archive if entry.isfile()}
                yield from _read_archive(file, members, archive.extractfile, depth)
        else:
            with xopen(file.stream, "rb", threads=0) as content:
                yield from get_reader(extension)(replace(file, stream=content))
    except InputError:
        raise
    except Exception as error:  # The decompressors' errors have no common base class.
        raise InputError(
            f"{file.name}: the file is damaged or truncated ({summarize_error(error)}). "
            "Download it again."
        ) from None


def _read_archive(
    archive: File, entries: dict[PurePath, Any], open_entry: Callable[[Any], Any], depth: int
) -> Rows:
    def open_member(member: PurePath) -> File:
        name = f"{archive.name}/{member.as_posix()}"
        return replace(archive, name=name, stream=open_entry(entries[member]))

    splits = select_members(
        list(entries), archive.name, lambda member: _holds_records(open_member(member), depth + 1)
    )
    has_splits = any(splits.values())
    for member, split in splits.items():
        file = open_member(member)
        yield from label_rows(
            _read_member(file, member, depth + 1), split, file.renames, has_splits
        )
