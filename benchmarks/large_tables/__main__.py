import argparse
import os

from benchmarks.large_tables import memory, passes, race
from gslfast.options import Options

PARTS = {"memory": memory.report, "passes": passes.report, "peers": race.report}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the fits of large tables, beside other tools.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small corners of the tables, for a second each")
    parser.add_argument("--threads", type=int, default=Options().thread_count)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    if not os.environ.get("GSLFAST_DATA"):
        print("Skipped: GSLFAST_DATA is not set.")
        return
    for name, report in PARTS.items():
        if name in (arguments.parts or PARTS):
            report(arguments.threads, arguments.quick)


if __name__ == "__main__":
    main()
