import argparse
import os

from benchmarks.large_tables.first_release import bigrams, early, many_dimensions, many_rows
from benchmarks.large_tables.race import peers, ridge_peers
from benchmarks.large_tables.sparse_counts import auto, auto_bigrams, batches, million

BESIDE_FIRST_RELEASE = [many_dimensions, many_rows, early, bigrams]
OTHERS = [batches, auto, auto_bigrams, million, ridge_peers, peers]
PARTS = {part.__name__: part for part in BESIDE_FIRST_RELEASE + OTHERS}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the fits of large tables, on one thread.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small corners of the tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    for name in arguments.parts or PARTS:
        needed = {"GSLFAST_DATA", *["GSLFAST_BASELINE"] * (PARTS[name] in BESIDE_FIRST_RELEASE)}
        if missing := needed - os.environ.keys():
            print(f"skipped {name}: {missing.pop()} is not set")
        else:
            PARTS[name](arguments.quick)


if __name__ == "__main__":
    main()
