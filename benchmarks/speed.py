"""Time every feature, beside the peers and through each way of calling it, and print Markdown tables.

    python benchmarks/speed.py [SECTION ...] [--small]

Needs ``pip install blochsim mrpro``, and about 6 GB of memory. Run it on an idle machine.
"""

import argparse
import sys
import time

import speed_interfaces
import speed_targets
from common import print_header, print_row

TABLES = {
    ("work", "ours", "beside", "result", "target", "verdict"): (
        speed_targets.simulation,
        speed_targets.matching,
        speed_targets.estimator,
        speed_targets.dimensions,
        speed_targets.networks,
        speed_interfaces.response,
    ),
    (
        "input",
        "`simulate`, a second",
        "`train` (s)",
        "1 voxel, first call (ms)",
        "1 voxel (ms)",
        "a slice (s)",
        "a volume (s)",
    ): (speed_interfaces.functions,),
    ("command", "input", "cold (s)", "warm (s)"): (speed_interfaces.commands,),
}


def main():
    names = [section.__name__ for sections in TABLES.values() for section in sections]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--small", action="store_true", help="only try the script: the figures mean nothing")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(names):
        parser.error(f"unknown section {unknown.pop()!r}; choose from {', '.join(names)}")
    for header, sections in TABLES.items():
        chosen = [section for section in sections if section.__name__ in (args.sections or names)]
        if chosen:
            print_header(*header)
        for section in chosen:
            start = time.perf_counter()
            for row in section(0.03 if args.small else 1.0):
                print_row(*row)
            print(f"{section.__name__} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
