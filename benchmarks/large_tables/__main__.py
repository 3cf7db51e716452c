import argparse
import os

from benchmarks.large_tables import first_release, race, sparse_counts

BESIDE_FIRST_RELEASE = [
    first_release.many_dimensions,
    first_release.many_rows,
    first_release.early,
    first_release.bigrams,
]
OTHERS = [sparse_counts.batches, sparse_counts.auto, sparse_counts.million, race.ridge_peers, race.peers]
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
