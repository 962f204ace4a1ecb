"""The `slopewise` command. A subcommand's module is imported only when it is invoked, so that --help is fast."""

import argparse
import atexit
import gc
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn
lazy from importlib.metadata import version

from slopewise.errors import InputError
lazy from slopewise.results.text import escape_control_characters

# Each subcommand and its help line. The module `slopewise.cli.<command>` defines `add_arguments(parser)` and
# `run_command(args)`, whose docstring is the description in the subcommand's help.
COMMANDS: dict[str, str] = {
    "analyze": "slopes, their shape and tests",
    "reduce": "find the few combinations of the predictors that matter",
    "predict": "apply a saved model to a new file",
}

# The exit status for invalid input, as in argparse.
_EXIT_BAD_INPUT = 2
# 128 + SIGINT, as in a shell.
_EXIT_INTERRUPTED = 130
# 128 + SIGPIPE, as in a shell.
_EXIT_BROKEN_PIPE = 141


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that raises `InputError` instead of printing its usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    # Skip the garbage collection at exit, which takes a tenth of a second.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # Escape characters that the terminal's encoding lacks, instead of raising UnicodeEncodeError.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # By default SIGTERM skips `finally` blocks, which would leave the temporary file of an atomic write.
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        _dispatch_command(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except (InputError, OSError) as error:
        print(f"slopewise: {escape_control_characters(error)}", file=sys.stderr)
        return _EXIT_BAD_INPUT
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _dispatch_command(argv: list[str]) -> None:
    description = "How fast the outcome changes with each input, where, and whether that is real."
    parser = _ArgumentParser(prog="slopewise", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, help_line in COMMANDS.items():
        command = commands.add_parser(name, help=help_line, allow_abbrev=False)
        if argv[:1] == [name]:
            module = import_module(f"slopewise.cli.{name}")
            module.add_arguments(command)
            command.description = module.run_command.__doc__ or help_line
    try:
        args = parser.parse_args(argv)
    except SystemExit:  # Help has been printed.
        return
    if args.version:
        print(f"slopewise {version('slopewise')}")
    elif args.command:
        args.command_line = shlex.join(["slopewise", *argv])
        import_module(f"slopewise.cli.{args.command}").run_command(args)
    else:
        parser.print_help()
