import numba
import numpy as np
import pytest

from gslfast.kernels.exponential import exp
from gslfast.kernels.lanes import (
    aligned_zeros,
    any_lane,
    lane,
    lane_sum,
    maximum,
    splat,
    sqrt,
    vectors,
    where,
)


@numba.njit
def exp_of(values, out):
    for i in range(len(values)):
        vectors(out)[i] = exp(vectors(values)[i])


@numba.njit
def mixed_arithmetic(values, out):
    left, right = vectors(values)[0], vectors(values)[1]
    total = 2 * left - right / 4
    total += sqrt(abs(-left)) * maximum(right, 0.25)
    vectors(out)[0] = where((left > right) & ~(left < 0), total, 7)
    return lane_sum(left + splat(values[0, 0])), lane(right, 3), any_lane(left > 100), any_lane(left == left)


@pytest.mark.parametrize(("dtype", "width", "limit"), [(np.float64, 8, 700), (np.float32, 16, 80)])
def test_exp_is_accurate_to_rounding(dtype, width, limit):
    values = np.linspace(-limit, limit, 5000 * width, dtype=dtype).reshape(-1, width)
    out = np.empty_like(values)
    exp_of(values, out)
    np.testing.assert_allclose(out, np.exp(values.astype(np.longdouble)), rtol=3 * np.finfo(dtype).eps)


def test_exp_saturates_and_keeps_nan():
    values = np.array([[-np.inf, -1e300, -701, 0, 701, 1e300, np.inf, np.nan]])
    out = np.empty_like(values)
    exp_of(values, out)
    np.testing.assert_allclose(out[0], [0, 0, 0, 1, *[np.exp(700)] * 3, np.nan], rtol=1e-15)


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 8), (np.float32, 16)])
def test_operators_match_numpy(dtype, width):
    left, right = values = np.random.default_rng(0).normal(size=(2, width)).astype(dtype)
    out = aligned_zeros((1, width), dtype)
    total, fourth, any_huge, any_number = mixed_arithmetic(values, out)
    expected = 2 * left - right / 4 + np.sqrt(abs(left)) * np.maximum(right, 0.25)
    tolerance = 20 * float(np.finfo(dtype).eps)
    np.testing.assert_allclose(out[0], np.where((left > right) & (left >= 0), expected, 7), rtol=tolerance)
    assert total == pytest.approx((left + left[0]).sum(), rel=tolerance)
    assert (fourth, any_huge, any_number) == (right[3], False, True)
    assert out.ctypes.data % 64 == 0
