"""The options of `report`, `blind` and `tally`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from sumtool.data.inputs import Encoding, validate_encoding
from sumtool.options import Flag, Options, Seed


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """The content of the HTML report, and the export of its plots."""

    plots: Annotated[Path | str | None, Flag("Also save each plot in this directory.")] = None
    plot_format: Annotated[
        Literal["svg", "pdf"], Flag("File format of the plots that --plots saves.")
    ] = "svg"
    examples: Annotated[
        int, Flag("Show at most this many records as examples. All records are scored.", at_least=0)
    ] = 20_000
    sources: Annotated[bool, Flag("Include the source texts of the examples in the page.")] = True


@dataclass(frozen=True, kw_only=True)
class BlindOptions(Options):
    """The output files and the sampling of a blind comparison."""

    sheet: Annotated[Path | str, Flag("Write the sheet for the raters to this CSV file.")]
    key: Annotated[
        Path | str, Flag("Write the key, which maps each summary to its system, to this file.")
    ]
    pairs: Annotated[int, Flag("Number of records to sample for the sheet.", at_least=1)] = 40
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class TallyOptions(Options):
    """The key and the encoding of filled sheets."""

    key: Annotated[Path | str, Flag("Key file that `sumtool blind` wrote with the sheet.")]
    encoding: Encoding = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_encoding(self.encoding)
