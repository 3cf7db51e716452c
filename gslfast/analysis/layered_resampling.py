"""Draw layers like those of a joint fit, and fit the same model to each set of them."""

import warnings
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from gslfast.analysis.resampling import ReplicateFits, check_replicate_count, estimates, sampler_for
from gslfast.common.errors import InputError, InputWarning
from gslfast.common.interrupt import stop_requested
from gslfast.common.options import Options
from gslfast.fitting.layers import Stack, within_layer
from gslfast.measures.fits import Fits
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Prepared, prepare_stack
from gslfast.result.labelling import reported
from gslfast.result.layered import LayeredFit
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock

_BATCH_CELLS = 100_000


@dataclass
class LayeredReplicates:
    """The joint fits of redrawn layers."""

    joint: ReplicateFits  # the layer coefficients and the coefficients
    layers: list[ReplicateFits]  # each layer's scores and effects, with the joint status

    def view(self, part: slice) -> "LayeredReplicates":
        """Return some of the replicates, in the same memory."""
        return LayeredReplicates(self.joint.view(part), [layer.view(part) for layer in self.layers])


def layer_seeds(seed: int, count: int) -> list[int]:
    """Derive a seed for each of `count` layers."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def fit_layered_replicates(fit: LayeredFit, count: int, options: Options) -> LayeredReplicates:
    """Redraw every layer `count` times, and fit each set by a descent from the joint fit."""
    fits = list(fit.fits.values())
    check_replicate_count(count, sum(each.size for layer in fits for each in estimates(layer).values()))
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit gave them
        stack = Stack.of(
            [layer.table for layer in fits], fits[0].k, fit.association, fit.options, check=False
        )
    seeds = layer_seeds(options.seed, len(fits))
    samplers = [sampler_for(layer, seed) for layer, seed in zip(fits, seeds, strict=True)]
    assert fit._stacked is not None
    start, found = Parameters.from_arrays(fit._stacked).map(np.nan_to_num), _unfitted(fit, count)
    # Each replicate's dimensions follow the fit's, from which it starts.
    order = stack.layers.factors_by_strength(start, stack.model.predictor)
    layer_options = stack.layer_options(fit.ridge, fit.dispersion)

    batch = max(_BATCH_CELLS // stack.counts.size, 1)
    with one_blas_thread(), running_clock(options.max_seconds) as clock:
        for first in tqdm(range(0, count, batch), "bootstrap", disable=None, delay=2, leave=False):
            part = found.view(slice(first, first + batch))
            size = len(part.joint.status)
            counts = np.stack([sampler.stack(size) for sampler in samplers], axis=1)
            prepared, joint = stack.fitted(
                counts, options.changed(starts=1), clock, start[np.zeros(size, int)]
            )
            if stop_requested.is_set():
                raise InputError("it was interrupted")
            if clock.expired:  # stopped replicates are still near the fit, and would narrow the intervals
                break
            part.joint.status[:] = joint.columns["status"]
            _record_coefficients(stack, prepared, joint, order, part.joint)
            for number, own in enumerate(layer_options):
                _record_layer(stack, number, counts[:, number], own, joint, part.layers[number])
    return found


def _unfitted(fit: LayeredFit, count: int) -> LayeredReplicates:
    """Allocate `count` replicates of a layered fit, with NaN draws and the status `stopped`."""
    tables = {"layer_coefficients": fit.layer_coefficients, "coefficients": fit.coefficients}
    draws = {name: np.full((count, len(each)), np.nan) for name, each in tables.items() if each is not None}
    joint = ReplicateFits(draws, np.full(count, "stopped", object))
    layers = [ReplicateFits.unfitted(count, layer) for layer in fit.fits.values()]
    return LayeredReplicates(joint, [ReplicateFits(layer.draws, joint.status) for layer in layers])


def _record_coefficients(
    stack: Stack, prepared: Prepared, joint: Fits, order: np.ndarray, found: ReplicateFits
) -> None:
    """Write each replicate's layer coefficients and coefficients to `found`."""
    for block, parameters in joint.fitted_blocks(prepared):
        numbers = block.problem.model.design.numbers
        for place, table in enumerate(block.tables):
            own = parameters[[place]]
            if "coefficients" in found.draws:
                found.draws["coefficients"][table] = stack.layers.cell_coefficients(own, numbers).values
            if len(order):
                found.draws["layer_coefficients"][table] = stack.layers.relative_factors(
                    own, order, numbers
                ).values
            elif "layer_coefficients" in found.draws:
                found.draws["layer_coefficients"][table] = 1


def _record_layer(
    stack: Stack, number: int, counts: np.ndarray, options: Options, joint: Fits, found: ReplicateFits
) -> None:
    """Write one layer's scores and effects in each replicate to `found`, in that layer's own gauge."""
    own = stack.layers.parameters_of_layer(number, joint.parameters)
    kept = np.broadcast_to(~stack.excluded[number], counts.shape)
    for block in prepare_stack(counts, stack.k, options, kept).blocks:
        sound = block[joint.columns["status"][block.tables] != "failed"]
        if len(sound.tables):
            arrays = reported(within_layer(own, sound), sound, counts, stack.k, options)
            for name, values in found.draws.items():
                values[sound.tables] = arrays[name]
