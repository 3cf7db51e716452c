"""Write the analysis of one of the user's tables, as `gslfast fit` does for an output folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions
from gslfast.errors import InputError
from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.store import Store


def run(order: dict[str, Any], output: Path) -> None:
    """A table that could not be fitted or analysed leaves a note, and costs the others nothing."""
    store, points = Store(output, order["keep_old"]), [Point(**plain) for plain in order["points"]]
    folder = Path(order["outputs"][0])
    saved = filter(None, map(store.saved_fit, points))
    fits = [replace(fit, options=replace(fit.options, threads=order["threads"])) for fit in saved]
    try:
        if not fits:
            raise InputError(next(store.rows(points[0]))["error"][0].as_py())
        texts = (next(store.rows(point))["warnings"][0].as_py() or "" for point in points)
        warned = [line for text in texts for line in text.splitlines()]
        write_analysis(fits, folder, AnalysisOptions(**order["analysis"]), points[0].source["read"], warned)
    except InputError as error:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "error.txt").write_text(f"{points[0].name}: {error}\n", encoding="utf-8")
