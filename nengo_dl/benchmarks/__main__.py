"""The command ``python -m nengo_dl.benchmarks``."""

import argparse
import json
import os
import platform
import sys
from importlib import metadata

from nengo_dl import __version__
from nengo_dl._support.extras import installed
from nengo_dl.benchmarks.suite import DEFAULT, SECTIONS, Row, select
from nengo_dl.command.arguments import output_path, plot_path


def _parser() -> argparse.ArgumentParser:
    listing = [f"  {key}: {' '.join(s.names)}" for key, s in SECTIONS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m nengo_dl.benchmarks",
        description="Measure each benchmark beside its peer, in fresh processes.",
        epilog="\n".join(["sections and their benchmarks:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names",
        nargs="*",
        default=list(DEFAULT),
        help=f"benchmarks, sections or 'all' (default: {' '.join(DEFAULT)})",
    )
    parser.add_argument("--engine", choices=["native", "graph"], help="force one")
    parser.add_argument("--json", type=output_path, help="write the figures here")
    parser.add_argument("--plot", type=plot_path, help="draw the comparison with Nengo")
    return parser


def _machine() -> dict[str, str | int | None]:
    packages = ("nengo", "numpy", "llvmlite", "keras")
    return {
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "python": platform.python_version(),
        "nengo-dl": __version__,
        **{name: metadata.version(name) for name in packages},
    }


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if unknown := [name for name in args.names if not select([name])]:
        parser.error(f"there is no benchmark {unknown[0]!r}.\n{parser.epilog}")
    chosen = select(args.names)
    if args.plot and not set(chosen) & set(DEFAULT):
        parser.error(f"--plot draws only the sections {', '.join(DEFAULT)}")
    needs_spa = any("spa_" in name for name in chosen.get("varied", ()))
    if needs_spa and not installed("nengo_spa"):
        parser.error("the spa_ benchmarks need nengo-spa: pip install nengo-spa")

    results: dict[str, list[Row]] = {key: [] for key in chosen}
    report = {"version": 1, "machine": _machine(), "engine": args.engine}
    for key, names in chosen.items():
        for name in names:
            print(f"Measuring {name}", file=sys.stderr)
            results[key] += SECTIONS[key].measure(name, args.engine)
            if args.json:  # each time, so that an interrupted run keeps its figures
                args.json.write_text(json.dumps({**report, **results}, indent=1))
        print(SECTIONS[key].table(results[key]), end="\n\n", flush=True)
    if args.plot:
        from nengo_dl.benchmarks.plot import save_plot

        save_plot([row for key in DEFAULT for row in results.get(key, ())], args.plot)


if __name__ == "__main__":
    main()
