"""Constrain the scores of the rows, or of the columns, to be linear in given features."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.common.errors import InputError
from gslfast.model.basis import Basis
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor, Side
from gslfast.model.terms.line_values import LineValues, read_line_values
from gslfast.model.terms.request import Request
from gslfast.model.terms.term import Estimates, Term


@dataclass(frozen=True, eq=False)
class Features(Term):
    """The constraint that f, or g, lies in the span of a constant, the side's covariates and its features."""

    rows: LineValues | None
    columns: LineValues | None

    def add_to(self, predictor: Predictor) -> Predictor:
        rows, columns = (
            _with_features(predictor.rows, self.rows),
            _with_features(predictor.columns, self.columns),
        )
        if predictor.equal_scores and self.rows is not None:
            span = Basis.of(np.hstack([predictor.common_basis.vectors[:, 1:], self.rows.values]))
            rows, columns = replace(rows, span=span), replace(columns, span=span)
        return replace(predictor, rows=rows, columns=columns)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Features":
        return Features(
            self.rows and self.rows.restricted(rows), self.columns and self.columns.restricted(columns)
        )

    def report(self, parameters: Parameters, predictor: Predictor) -> dict[str, Estimates]:
        sides = {
            "row_feature_weights": (self.rows, predictor.rows, parameters.f),
            "column_feature_weights": (self.columns, predictor.columns, parameters.g),
        }
        fields = {}
        for name, (features, side, scores) in sides.items():
            if features is not None:
                span = _span(side, features) if predictor.equal_scores else side.span
                assert span is not None
                weights = (span.recipe @ span.components(scores))[:, 1 + side.covariates.shape[1] :]
                fields[name] = Estimates(features.recipe @ weights, features.names, None)
        return fields


def resolve(request: Request) -> Features | None:
    """Make the term from the options `row_features` and `column_features`, if either is given."""
    if request.options.row_features is None and request.options.column_features is None:
        return None
    predictor = request.predictor()
    rows = read_line_values(request, "row_features", "row", predictor.rows.covariates)
    columns = read_line_values(request, "column_features", "column", predictor.columns.covariates)
    if not request.options.equal_scores:
        return Features(rows, columns)
    if rows and columns and not np.array_equal(rows.given, columns.given):
        raise InputError("equal_scores has one set of scores: give row_features or column_features, not both")
    return Features(rows or columns, columns or rows)


def _with_features(side: Side, features: LineValues | None) -> Side:
    """Return the side with its scores confined to the span of these features, if there are any."""
    if features is None:
        return side
    return replace(side, features=features.values, feature_coding=features, span=_span(side, features))


def _span(side: Side, features: LineValues) -> Basis:
    """Return an orthonormal basis of a constant, the side's covariates and these features."""
    return Basis.of(np.hstack([side.covariates, features.values]))
