"""The command-line arguments that the subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from slopewise.atomic import validate_output_path
from slopewise.errors import InputError
from slopewise.io.source import DATE_ORDERS, FileOptions

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def add_data_arguments(parser: ArgumentParser) -> None:
    """Add --response, --predictors and the output options, followed by the file arguments."""
    add = parser.add_argument
    add("--response", required=True, metavar="COL", help="the column to explain")
    add("--predictors", metavar="A,B,C", help="the columns that explain it (default: all others but identifiers)")
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    add("--report", metavar="FILE", help="also write an HTML page")
    add("--save", metavar="FILE", help="also save the model, for 'slopewise predict' or slopewise.load")
    add_file_arguments(parser)


def add_file_arguments(parser: ArgumentParser) -> None:
    """Add FILE and the parsing options, which `build_file_options` collects."""
    parser.add_argument(
        "file", metavar="FILE", help="CSV, Excel, Parquet, Feather, Stata or SPSS; - for standard input"
    )
    add = parser.add_argument_group("reading the file", "Whatever is not given is found from the file.").add_argument
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or number (default: the first with a table)")
    add("--encoding", type=_parse_encoding, metavar="NAME", help="the text's encoding, such as utf-8 or cp1252")
    add(
        "--delimiter", type=_parse_delimiter, metavar="CHAR", help="what separates the cells: a character, tab or space"
    )
    add("--header-row", type=int, metavar="N", help="the row of column names, from 1; 0 names them column1, ...")
    add("--decimal", choices=_DECIMAL_MARKS, metavar="{point,comma}", help="the decimal mark")
    add("--dates", choices=DATE_ORDERS, help="the order of day, month and year in dates like 01/02/2024")
    add("--missing", action="append", metavar="TEXT", help="one more spelling of a missing value (repeatable)")
    add("--categorical", action="append", metavar="A,B", help="columns to read as categories, as they are written")
    add("--numeric", action="append", metavar="A,B", help="columns to read as numbers, though they look like codes")
    add("--keep", action="append", metavar="VALUE", help="a value such as 999 that is not a missing value's code")
    add("--keep-totals", action="store_true", help="read a first or last row that looks like a total")


def build_file_options(args: Namespace) -> FileOptions:
    return FileOptions(
        sheet=args.sheet,
        encoding=args.encoding,
        delimiter=args.delimiter,
        header_row=args.header_row,
        decimal=_DECIMAL_MARKS.get(args.decimal),
        dates=args.dates,
        missing=tuple(args.missing or ()),
        categorical=tuple(args.categorical or ()),
        numeric=tuple(args.numeric or ()),
        keep=tuple(args.keep or ()),
        keep_totals=args.keep_totals,
    )


def check_output_paths(inputs: list[str], outputs: list[str | None]) -> None:
    """Raise `InputError` if an output path is invalid, or would overwrite an input or another output."""
    reserved_paths = [Path("/dev/stdin" if name == "-" else name).resolve() for name in inputs]
    for name in filter(None, outputs):
        path = validate_output_path(name)
        if any(
            path == other or (path.exists() and other.exists() and path.samefile(other)) for other in reserved_paths
        ):
            raise InputError(f"Writing {name!r} would replace another of this command's files. Choose another name.")
        reserved_paths.append(path)


def _parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError, UnicodeError:
        raise ArgumentTypeError(f"{name!r} is not a known encoding; try utf-8, utf-16 or cp1252") from None
    return name


def _parse_delimiter(text: str) -> str:
    delimiter = _DELIMITERS.get(text, text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentTypeError(f"{text!r} cannot separate cells; give one ASCII character, tab or space")
    return delimiter
