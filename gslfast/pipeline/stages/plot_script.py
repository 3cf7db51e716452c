"""Draw a figure with the user's function `draw(fits, figure)`."""

import pandas as pd
from matplotlib.figure import Figure

from gslfast.errors import InputError
from gslfast.figures.labels import labelled_style
from gslfast.figures.style import save_figure
from gslfast.pipeline.plan import Plan
from gslfast.user_code import USER_ERRORS, load_file, located


def run(plan: Plan, name: str, fits: str, *outputs: str, threads: int = 1) -> None:
    script, experiment = (plan.figures[name].settings[key] for key in ("script", "experiment"))
    frame = pd.read_parquet(fits, filters=None if experiment is None else [("experiment", "==", experiment)])
    with labelled_style():
        try:
            load_file(script).draw(frame, figure := Figure(figsize=(5.6, 3.6)))
            figure.draw_without_rendering()
        except USER_ERRORS as error:
            raise InputError(located(error, script)) from None
    save_figure(figure, *outputs)
