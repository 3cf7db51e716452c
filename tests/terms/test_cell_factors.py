"""Cell covariates against R 4.2's glm, after

d <- as.data.frame(occupationalStatus); i <- as.integer(d$origin); j <- as.integer(d$destination)
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gslfast

DISTANCE = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
# level <- c("diagonal", "near", "middle", "far")[1 + (i != j) + (abs(i - j) > 1) + (abs(i - j) > 3)]
LEVELS = np.array(["diagonal", "near", "middle", "middle", "far", "far", "far", "far"])[DISTANCE]


@pytest.fixture
def mobility(example):
    return example("occupational_status")


@pytest.mark.filterwarnings("error")
def test_quasi_symmetry(mobility):
    # pair <- relevel(factor(ifelse(i == j, "same", paste(pmin(i, j), pmax(i, j)))), "same")
    # glm(Freq ~ origin + destination + pair, poisson, d)
    fit = gslfast.fit(mobility, 0, cell_covariates="symmetric")
    assert (fit.status, fit.certified, fit.df) == ("converged", True, 21)
    assert fit.deviance == pytest.approx(22.9347554)
    expected = [[-0.9603202897, 0.2006775266], [-0.4227361361, 0.1014860746]]
    assert_allclose(fit.coefficients.loc[["symmetric[1:2]", "symmetric[7:8]"]], expected, rtol=1e-6)


def test_quasi_symmetry_off_the_diagonal(mobility):
    # glm(Freq ~ origin + destination + pair, poisson, d, subset = i != j)
    with pytest.warns(gslfast.InputWarning, match="left out of cell_covariates.*: 'distance'$"):
        fit = gslfast.fit(mobility, 0, cell_covariates=["symmetric", "distance"], exclude="diagonal")
    assert (fit.status, fit.df, fit.deviance) == ("converged", 21, pytest.approx(22.9347554))
    assert len(fit.coefficients) == 20 and fit.coefficients.notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "deviance", "estimates", "errors"),
    [
        (  # glm(Freq ~ origin + destination + level + I(i * j), poisson, d)
            {},
            115.2398472,
            [-0.2893298981, -0.2562909313, -0.3284350072, 0.1480078770],
            [0.17632647117, 0.06345499978, 0.04826407000, 0.01649637267],
        ),
        (  # the same with MASS::negative.binomial(1 / 0.05), and summary(..., dispersion = 1)
            {"likelihood": "negative_binomial", "dispersion": 0.05},
            46.14451231,
            [-0.4586131534, -0.4924297307, -0.4616785785, 0.1444896952],
            [0.26731608894, 0.13139228709, 0.11734906728, 0.02251982973],
        ),
    ],
)
def test_a_topological_model(mobility, options, deviance, estimates, errors):
    fit = gslfast.fit(mobility, 0, cell_covariates=[{"level": LEVELS}, "uniform"], **options)
    assert (fit.status, fit.df, fit.deviance) == ("converged", 45, pytest.approx(deviance))
    assert list(fit.coefficients.index) == ["level[far]", "level[middle]", "level[near]", "uniform"]
    assert_allclose(fit.coefficients, np.transpose([estimates, errors]), rtol=1e-5)


def test_a_factor_is_its_indicators_from_a_file_in_any_order_and_once_saved(mobility, tmp_path):
    indicators = {f"level[{level}]": level == LEVELS for level in ("far", "middle", "near")}
    expected = gslfast.fit(mobility, 1, cell_covariates=indicators)
    pd.DataFrame(LEVELS, mobility.rows, mobility.columns)[::-1].to_csv(tmp_path / "level.csv")
    gslfast.fit(mobility, 1, cell_covariates=tmp_path / "level.csv").save(tmp_path / "fit.npz")
    fit = gslfast.Fit.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(fit.coefficients, expected.coefficients)
    assert_allclose([fit.alpha, fit.beta], [expected.alpha, expected.beta], atol=1e-8)
    assert gslfast.fit(mobility, 1, resume=fit, starts=1, cell_covariates={"level": LEVELS}).iterations <= 1


def test_only_an_excluded_cell_may_lack_its_level(mobility):
    levels = {"level": np.where(DISTANCE == 7, "", LEVELS)}
    with pytest.raises(gslfast.InputError, match="'level' has no finite value in row '1', column '8'"):
        gslfast.fit(mobility, 0, cell_covariates=levels)
    fit = gslfast.fit(mobility, 0, cell_covariates=levels, exclude=DISTANCE == 7)
    assert fit.df == 44 and fit.excluded_cells()["predicted"].isna().all()


def test_a_level_without_counts_is_named(mobility):
    with pytest.warns(gslfast.InputWarning, match=r"run to infinity \(1\).*symmetric\[0:7\]"):
        fit = gslfast.fit(mobility.values * (DISTANCE < 7), 0, cell_covariates="symmetric")
    assert fit.status == "unbounded"


@pytest.mark.parametrize(
    ("association", "deviance", "df", "coefficients"),
    [  # h <- as.data.frame(HairEyeColor); u <- as.integer(h$Hair) * as.integer(h$Eye)
        # glm(Freq ~ Sex * (Hair + Eye) + u, poisson, h)
        ("common", 126.3550131, 17, [[0.23309628099, 0.04339830276]]),
        # glm(Freq ~ Sex * (Hair + Eye) + Sex:u, poisson, h)
        *(
            (each, 126.3534666, 16, [[0.2349837292, 0.06473014859], [0.2315530597, 0.05848553113]])
            for each in ("unidiff", "scores", "separate")
        ),
    ],
)
def test_uniform_association_in_layers(association, deviance, df, coefficients):
    layers = {
        "Male": [[32, 11, 10, 3], [53, 50, 25, 15], [10, 10, 7, 7], [3, 30, 5, 8]],
        "Female": [[36, 9, 5, 2], [66, 34, 29, 14], [16, 7, 7, 7], [4, 64, 5, 8]],
    }
    fit = gslfast.fit_layers(layers, 0, association, cell_covariates="uniform")
    assert (fit.status, fit.df, fit.deviance) == ("converged", df, pytest.approx(deviance))
    assert_allclose(fit.coefficients, coefficients, rtol=1e-6)
