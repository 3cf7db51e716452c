import pytest

from gslfast.common import user_code
from gslfast.common.errors import InputError
from gslfast.studies.registry import named_studies

MODULE = '''"""A title.

A caption."""
import gslfast
from gslfast.studies import Grid, Shape
from gslfast.studies.settings import Cases
from sibling import factor

COLOUR = "C0"
SCALE = 2

class Settings(Cases):
    shapes: Grid[Shape] = [(8, 6)]

def _scaled(values):
    return SCALE * factor * values

def _style():
    return COLOUR

def run(settings, lab):
    return _scaled(lab.sample("band.py", (3, 3), 1))  # a comment

def draw(frame, figure):
    figure.subplots().plot(frame, color=_style())
'''


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own.py").write_text(MODULE)
    (tmp_path / "sibling.py").write_text("factor = 3")
    (tmp_path / "band.py").write_text("width = 4")


@pytest.mark.parametrize(
    "entries",
    [
        {"own.py": {"replicates": "1e2", "shapes": "4 x 5"}},
        [{"own.py": {"replicates": 100.0, "shapes": ["4×5", "4x5"]}}],
    ],
)
def test_settings_are_read_as_people_type_them(entries):
    [study] = named_studies(entries)
    assert (study.name, study.settings.replicates, study.settings.shapes) == ("own", 100, [(4, 5)])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["clams"], "clams: unknown study; did you mean 'claims'"),
        ([7], "7 is not the name of a study"),
        (["own.py", "own.py"], "named twice"),
        (["own.py", "./own.py"], "also called own"),
        (["absent.py"], "absent.py: there is no file"),
        (["a b.py"], "only letters"),
        (["sibling.py"], r"needs a function run\(settings, lab\)"),
        ({"all": {"replicates": 1}}, "a group has no settings"),
        ({"own.py": 5}, "must be settings"),
        ({"own.py": {"replicate": 5}}, "own.py.replicate: unknown key; did you mean 'replicates'"),
        ({"own.py": {"replicates": -5}}, "own.py.replicates: .* greater than or equal to 1"),
        ({"own.py": {"replicates": True}}, "must be a number"),
        ({"own.py": {"replicates": 2.5}}, "integer"),
        ({"own.py": {"shapes": []}}, "the list is empty"),
        ({"own.py": {"shapes": [8, 6]}}, "such as 8x6"),
        ({"own.py": {"shapes": "1x6"}}, "greater than or equal to 2"),
        ({"own.py": {"shapes": "200x200", "replicates": 10**6}}, "more than 20,000,000 cells"),
    ],
)
def test_a_bad_entry_is_refused_with_its_path(entries, message):
    with pytest.raises(InputError, match=message):
        named_studies(entries)


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ('"C0"', '"C1"', {"draw"}),
        (".plot(", ".scatter(", {"draw"}),
        ("SCALE = 2", "SCALE = 3", {"run"}),
        ("(8, 6)", "(8, 7)", {"run"}),
        ("a comment", "another comment", set()),
        ("A caption", "Another caption", set()),
        ("SCALE = 2", "SCALE = 2\nprint(1)", {"run", "draw"}),
    ],
)
def test_an_edit_makes_stale_only_what_uses_it(tmp_path, old, new, stale):
    def digests():
        user_code._user_file.cache_clear()
        [study] = named_studies(["own.py"])
        return {function: study.digest(function) for function in ("run", "draw")}

    before = digests()
    (tmp_path / "own.py").write_text(MODULE.replace(old, new))
    assert {function for function, digest in digests().items() if digest != before[function]} == stale
