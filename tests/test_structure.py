from pathlib import Path

import pytest

import gslfast
from gslfast import sources

FOUNDATIONS = {"errors", "files", "importing", "interrupt", "options", "randomness", "sources", "text"}
# What each part of the package may import, beside itself and the foundations.
MAY_IMPORT = {
    "kernels": set(),
    "tables": set(),
    "families": set(),
    "figures": set(),
    "report": set(),
    "solvers": {"kernels"},
    "result": {"solvers", "tables", "figures"},
    "fitting": {"solvers", "tables", "result"},
    "softmax": {"solvers", "tables", "result"},
    "analysis": {"solvers", "tables", "figures", "result", "fitting"},
    "studies": {"solvers", "families", "figures"},
    "pipeline": {
        "solvers",
        "tables",
        "families",
        "figures",
        "report",
        "result",
        "fitting",
        "analysis",
        "studies",
    },
    "cli": {"tables", "result", "fitting", "analysis", "pipeline"},
}


def forbidden(imports):
    """Of (module, imported module) pairs."""
    parts = {(module.split(".")[1], used.split(".")[1]) for module, used in imports}
    return {
        (part, used) for part, used in parts if used not in {part, *FOUNDATIONS, *MAY_IMPORT.get(part, ())}
    }


def test_imports_point_one_way():
    root = Path(gslfast.__file__).parent
    paths = [path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py")]
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths} - {"gslfast"}
    assert {module.split(".")[1] for module in modules} == FOUNDATIONS | MAY_IMPORT.keys()
    assert not forbidden((module, used) for module in modules for used in sources.direct_imports(module))


def test_the_allowed_imports_have_no_cycle():
    order = list(MAY_IMPORT)
    assert all(used in order[:number] for number, part in enumerate(order) for used in MAY_IMPORT[part])


@pytest.mark.parametrize(("part", "used"), [("kernels", "solvers"), ("figures", "solvers"), ("text", "cli")])
def test_an_import_the_wrong_way_is_caught(part, used):
    assert forbidden([(f"gslfast.{part}.a", f"gslfast.{used}.b")]) == {(part, used)}


def test_a_kernel_depends_on_its_callees_in_other_files():
    used = sources.imported_modules("gslfast.kernels.small.descent")
    assert {"gslfast.kernels.small.step", "gslfast.kernels.exponential", "gslfast.kernels.lanes"} <= used
    assert "gslfast.kernels.small.svd" not in used
