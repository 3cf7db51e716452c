"""What a run tells the user before it starts and when it ends."""

from pathlib import Path
from typing import Any

from gslfast.pipeline.planning.batches import total_seconds
from gslfast.pipeline.points import Piece, Point
from gslfast.pipeline.storage.parquet import read_parquet
from gslfast.text import printable

_MOST_NAMED = 20
_BYTES_PER_FIT = 140  # in the store and in fits.parquet together


def forecast(points: list[Point], pieces: list[Piece], batches: int, studies: list[float]) -> str:
    """`studies` has the seconds of each study that is to run."""
    lines = [_fits_forecast(points, pieces, batches)] if points or not studies else []
    if studies:
        noun = "study" if len(studies) == 1 else "studies"
        lines.append(f"gslfast: {len(studies)} {noun} to run: about {_duration(sum(studies))} of one core.")
    return "\n".join(lines)


def _fits_forecast(points: list[Point], pieces: list[Piece], batches: int) -> str:
    total, new = sum(point.replicates for point in points), sum(piece.stop - piece.start for piece in pieces)
    counts = f"gslfast: the config has {total:,} fits, of which {new:,} are new"
    if not new:
        return f"{counts}."
    cost = f"about {_duration(total_seconds(pieces))} of one core and {_size(new * _BYTES_PER_FIT)} of disk"
    return f"{counts}: {batches:,} batch{'es' * (batches > 1)}, {cost}."


def outcome(output: str) -> str:
    """What became of the fits and of the claims, and where to look."""
    lines = [_fits_outcome(output)]
    if (path := Path(output, "claims.parquet")).exists() and (claims := read_parquet(path).to_pylist()):
        failed = [row["claim"] for row in claims if not row["holds"]]
        held = f"gslfast: {len(claims) - len(failed)} of {len(claims)} claims hold"
        lines.append(held + f"; failed: {', '.join(failed)}" * bool(failed))
    if (path := Path(output, "report.html")).exists():
        lines.append(f"gslfast: the report is {path}")
    return "\n".join(filter(None, lines))


def failures(output: str, since: float) -> str:
    """The last line of each job that failed, since Snakemake prints it far above the end."""
    lines = []
    for log in sorted(Path(output, "logs").rglob("*.log")):
        last = (
            log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            if log.stat().st_mtime > since
            else ""
        )
        if last and not last.startswith(("done in", "wrote ")):
            lines.append(f"gslfast: {log}: {printable(last)}")
    return "\n".join(lines[:_MOST_NAMED])


def _fits_outcome(output: str) -> str:
    """The count of each status, and the reason for each failure."""
    path = Path(output, "summary.parquet")
    rows = read_parquet(path).to_pylist() if path.exists() else []
    if not rows:
        return ""
    counts = {
        name: sum(row[name] for row in rows) for name in ("converged", "unbounded", "stopped", "failed")
    }
    lines = [
        f"gslfast: {sum(counts.values()):,} fits: " + ", ".join(f"{n:,} {name}" for name, n in counts.items())
    ]
    notes = [_note(row, "failed", row["error"]) for row in rows if row["failed"]]
    notes += [
        f"  no analysis of {each.read_text('utf-8').strip()}"
        for each in Path(output).glob("tables/*/error.txt")
    ]
    notes += [_note(row, "warning", row["warnings"]) for row in rows if row["warnings"]]
    notes = list(dict.fromkeys(notes))
    more = [f"  and {len(notes) - _MOST_NAMED:,} more: see {path}"] if len(notes) > _MOST_NAMED else []
    return "\n".join(lines + notes[:_MOST_NAMED] + more)


def _note(row: dict[str, Any], kind: str, text: str) -> str:
    source = row["path"] or row["experiment"]
    return f"  {kind}: {source}: {text.removeprefix(f'{source}: ')}"


def _size(size: int) -> str:
    return f"{max(size / 1e6, 1):.0f} MB" if size < 2e9 else f"{size / 1e9:,.0f} GB"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
