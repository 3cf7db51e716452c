"""Everything that users may rely on. A release may add to these lists, and never take from them."""

import inspect
from dataclasses import fields

import pytest

import gslfast
from gslfast import softmax, studies
from gslfast.analysis.options import AnalysisOptions
from gslfast.cli.arguments import build_parser
from gslfast.common.options import Options
from gslfast.pipeline import config
from gslfast.pipeline.columns import RESULTS
from gslfast.pipeline.config.experiments import Sweep
from gslfast.result.layered import LayeredFit
from gslfast.result.uncertainty import Bootstrap
from gslfast.tables.options import ReadOptions

OPTIONS = """starts seed threads smoothing exclude max_iterations max_seconds tolerance certify equal_scores
    weights ridge ridge_weights likelihood dispersion offset row_covariates column_covariates cell_covariates
    row_features column_features effective_n margins"""
READING = """layout variables where header row_labels label_columns skip_rows skip_columns skip_lines
    feature_type transpose empty_cells totals decimal delimiter quotes encoding sheet cell_range"""
SHEET_FLAGS = """covariates_sheet covariates_columns covariates_factors covariates_label_column
    covariates_cell_range covariates_skip_lines covariates_decimal covariates_delimiter covariates_quotes
    covariates_encoding"""
EFFECTS = """coefficients row_covariate_effects column_covariate_effects row_feature_weights
    column_feature_weights"""
ANALYSIS = "bootstrap level align folds new_rows new_columns"
COLUMNS = """status error kl unsmoothed_kl mutual_information deviance df zero_cells pythagorean_residual
    stationarity_residual pmi_rank interaction_rank rank_gap starts hits optima ties first_kl miss_chance
    certified lower_bound iterations ridge penalty objective log_likelihood dissimilarity dispersion"""


def members(record):
    return [name for name in {*dir(record), *(each.name for each in fields(record))} if name[0] != "_"]


def flags():
    [commands] = build_parser()._subparsers._group_actions
    return [action.dest for action in commands.choices["fit"]._actions]


NAMES = {
    "gslfast": (
        lambda: gslfast.__all__,
        """Fit InputError InputWarning LayeredFit Table
        assess bootstrap choose_k compare fit fit_layers fit_many
        interaction_rank load_fit load_fits permutation_test pmi_rank read_covariates
        read_table snakefile softmax""",
    ),
    "gslfast.softmax": (lambda: softmax.__all__, "Softmax from_gsl regress train"),
    "gslfast.studies": (lambda: studies.__all__, "Check Count Grid K Positive Samples Shape Sizes Starts"),
    "Fit": (
        lambda: members(gslfast.Fit),
        f"""{COLUMNS} table k options excluded f g alpha beta phi row_marginal column_marginal local_optima
        trace diverging_rows diverging_columns joint conditional fitted residuals excluded_cells score_rows
        score_columns biplot residual_map save load mu nu p_value aic bic explained {EFFECTS} annotate
        predict ridge_path ridge_plot diverging_effects is_layer contributions""",
    ),
    "LayeredFit": (
        lambda: set(members(LayeredFit)) - {"of_separate"},
        """ridge dispersion coefficients save load
        association k options status deviance df p_value aic bic dissimilarity certified starts hits optima
        fits layer_coefficients plot""",
    ),
    "Table": (
        lambda: members(gslfast.Table),
        "values rows columns missing shape is_sparse row_annotations column_annotations",
    ),
    "Bootstrap": (
        lambda: members(Bootstrap),
        f"fit level align phi f g mu nu status draws cautions {EFFECTS}",
    ),
    "Softmax": (
        lambda: members(softmax.Softmax),
        "table predict features weights bias kl conditional to_gsl",
    ),
    "options of a fit": (lambda: vars(Options()), OPTIONS),
    "options of reading": (lambda: vars(ReadOptions()), READING),
    "options of an analysis": (lambda: vars(AnalysisOptions()), ANALYSIS),
    "flags": (
        flags,
        f"help table k json output resume progress {OPTIONS} {READING} {ANALYSIS} {SHEET_FLAGS}",
    ),
    "config keys": (
        lambda: config.Config.model_fields,
        "seed output batch_seconds keep_old_results sweeps tables studies metrics figures keep custom",
    ),
    "keys of a sweep": (
        lambda: Sweep.model_fields,
        f"family shapes rows columns samples sample_dispersion replicates k solver {OPTIONS}",
    ),
    "columns of fit_many": (lambda: gslfast.fit_many([[[1, 2], [3, 4]]], 0), COLUMNS),
    "stored columns": (
        lambda: RESULTS,
        f"""{COLUMNS} rows columns warnings kl_to_truth true_mutual_information true_pmi_rank
        true_interaction_rank""",
    ),
}
ARGUMENTS = {
    gslfast.fit: f"table k resume progress {OPTIONS}",
    gslfast.fit_many: f"stack k {OPTIONS}",
    gslfast.fit_layers: f"layers k association variables {OPTIONS}",
    gslfast.assess: f"table f g a b {OPTIONS}",
    gslfast.compare: "fits",
    gslfast.load_fits: "output rows",
    gslfast.pmi_rank: "table",
    gslfast.interaction_rank: "table",
    gslfast.read_table: f"path {READING} unknown",
    gslfast.read_covariates: """path sheet columns factors label_column cell_range skip_lines decimal
        delimiter quotes encoding""",
    gslfast.load_fit: "output table k options",
    gslfast.choose_k: f"table k folds {OPTIONS}",
    gslfast.bootstrap: "fit replicates level align seed threads max_seconds",
    softmax.regress: "table k predict features starts seed",
    softmax.train: "table k predict features epochs batch_size learning_rate seed inputs hidden",
    softmax.from_gsl: "fit predict",
}


@pytest.mark.parametrize("owner", NAMES)
def test_the_public_names(owner):
    found, promised = NAMES[owner]
    assert sorted(found()) == sorted(promised.split())


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_the_arguments(function):
    assert list(inspect.signature(function).parameters) == ARGUMENTS[function].split()
