"""Reproduces the tables of the validation and performance pages, and the figures that other pages take from them."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import _runner, _tables
from benchmarks._references import PEERS


def main() -> None:
    pages = dict(_tables.places())
    modules = list(dict.fromkeys(name.partition(".")[0] for name in pages))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"Names: {' '.join(modules)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a benchmark, or BENCHMARK.TABLE; by default all")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--write", action="store_true", help="put the tables on the pages")
    action.add_argument("--check", action="store_true", help="leave out the timed tables, which no two runs share")
    for peer, meaning in PEERS.items():
        variable = peer.upper()
        parser.add_argument(
            f"--{peer}", metavar="PATH", default=os.environ.get(variable), help=f"{meaning}; by default ${variable}"
        )
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in (*modules, *pages)]:
        parser.error(f"There is no benchmark {unknown[0]!r}. The names are: {', '.join(modules)}.")
    for peer in PEERS:
        if given := getattr(options, peer):
            if not (path := Path(given).expanduser().absolute()).exists():
                parser.error(f"{path} does not exist. --{peer} takes {PEERS[peer]}.")
            os.environ[peer.upper()] = str(path)
    # Idle threads of these libraries spin, which would count as CPU time.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

    wanted = set(options.names or modules)
    if options.write:
        wanted |= {name for name, page in pages.items() if page in _tables.DERIVED}
    names = [name for name in pages if wanted & {name, name.partition(".")[0]}]
    if options.check:
        names = [name for name in names if pages[name] != _tables.PERFORMANCE]
    sys.exit(_runner.run(names, options.write))


if __name__ == "__main__":
    main()
