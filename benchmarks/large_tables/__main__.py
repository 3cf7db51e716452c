import argparse
import os

from benchmarks.large_tables.race import peers, ridge_peers
from benchmarks.large_tables.sparse_counts import auto, batches, defaults, million, pca

PARTS = {part.__name__: part for part in (defaults, batches, auto, pca, million, ridge_peers, peers)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the fits of large tables, on one thread.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small corners of the tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    if "GSLFAST_DATA" not in os.environ:
        print("Skipped: GSLFAST_DATA is not set.")
        return
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.quick)


if __name__ == "__main__":
    main()
