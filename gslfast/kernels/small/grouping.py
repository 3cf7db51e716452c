"""Grouping the starts of each table by where they ended."""

import numpy as np

from gslfast.kernels.jit import kernel


@kernel
def group(
    value: np.ndarray,
    value_slack: np.ndarray,
    signature: np.ndarray,
    signature_slack: np.ndarray,
    leader: np.ndarray,
) -> None:
    """Give each start, as its leader, the first leader that agrees with it in value and signature, or itself.

    All arrays are (tables, starts). Two starts agree within the larger of their slacks.
    """
    tables, starts = value.shape
    for t in range(tables):
        for start in range(starts):
            leader[t, start] = start
            for other in range(start):
                if (
                    leader[t, other] == other
                    and abs(value[t, start] - value[t, other])
                    <= max(value_slack[t, start], value_slack[t, other])
                    and abs(signature[t, start] - signature[t, other])
                    <= max(signature_slack[t, start], signature_slack[t, other])
                ):
                    leader[t, start] = other
                    break
