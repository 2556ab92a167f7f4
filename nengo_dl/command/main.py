"""The command line of ``nengo-dl``."""

import argparse
import sys
import traceback
from pathlib import Path

from nengo.exceptions import NengoException

from nengo_dl import __version__, examples
from nengo_dl.command.arguments import archive_path, plot_path, seconds
from nengo_dl.command.run import run

EXAMPLE = Path(examples.__file__).with_name("decision.py")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nengo-dl", description="Run Nengo models.")
    parser.add_argument("--version", action="version", version=__version__)
    about = "simulate a script that defines `model`, a nengo.Network"
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("run", help=about, description=about)

    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("script", nargs="?", type=Path, metavar="MODEL.py")
    source.add_argument("--example", action="store_true", help="use a shipped model")

    add = command.add_argument
    add("--time", type=seconds, default=1.0, help="seconds to simulate (default: 1)")
    add("--dt", type=seconds, default=0.001, help="seconds a step (default: 0.001)")
    add("--dtype", choices=["float32", "float64"], help="default: the model's setting")
    add("--out", type=archive_path, metavar="FILE.npz", help="save the probes' data")
    add("--plot", type=plot_path, metavar="FILE.png", help="draw the probes' data")
    add(
        "--compare",
        action="store_true",
        help="also run nengo.Simulator; print the largest difference and both speeds",
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    args = _parser().parse_args(argv)
    if args.example:
        args.script = EXAMPLE
    try:
        run(args)
    except KeyboardInterrupt:
        print("nengo-dl: interrupted", file=sys.stderr)
        return 130
    except NengoException as error:
        if _raised_in(args.script, error):
            raise  # only the traceback shows the line to mend
        print(f"nengo-dl: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0


def _raised_in(script: Path, error: Exception) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.filename == str(script) for frame in frames)
