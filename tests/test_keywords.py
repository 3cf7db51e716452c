import inspect
import pydoc
from typing import get_type_hints

import pytest

import gslfast
from gslfast.common.keywords import OptionKeywords
from gslfast.common.options import Options


def test_type_checkers_see_every_option_with_its_type():
    assert get_type_hints(OptionKeywords) == {
        name: field.annotation for name, field in Options.model_fields.items()
    }


@pytest.mark.parametrize("name", ["fit", "fit_many", "assess"])
def test_help_shows_every_option_with_its_type_and_default(name):
    function = getattr(gslfast, name)
    assert Options.model_fields.keys() < inspect.signature(function).parameters.keys()
    shown = pydoc.plain(pydoc.render_doc(function))
    assert "starts: int | None = None" in shown and "Literal['quick', 'thorough'] = 'quick'" in shown
    assert all(field.description in shown for field in Options.model_fields.values())


@pytest.mark.parametrize(
    ("wrong", "right"),
    [("start", "starts"), ("weight_decay", "ridge"), ("n_threads", "threads"), ("tol", "tolerance")],
)
def test_a_near_keyword_gets_a_suggestion(wrong, right):
    with pytest.raises(gslfast.InputError, match=f"did you mean '?{right}'?\\?"):
        gslfast.fit([[1, 2], [3, 4]], 0, **{wrong: 1})


@pytest.mark.parametrize("wrong", ["verbose", "rank", "method", "alpha"])
def test_a_far_keyword_gets_none(wrong):
    with pytest.raises(gslfast.InputError) as refusal:
        gslfast.fit([[1, 2], [3, 4]], 0, **{wrong: 1})
    assert "did you mean" not in str(refusal.value)
