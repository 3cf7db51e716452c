import graphlib
from pathlib import Path

import gslfast
from gslfast.common import sources

ROOT = Path(gslfast.__file__).parent
FILES = sorted(ROOT.rglob("*.py"))
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__") for path in FILES
} - {"gslfast"}
CORE = {"model", "solvers", "measures"}
# What each part of the package may import, beside itself and `common`.
MAY_IMPORT = {
    "common": set(),
    "kernels": set(),
    "tables": set(),
    "families": set(),
    "figures": set(),
    "report": set(),
    "model": {"kernels", "tables"},
    "solvers": {"kernels", "model"},
    "measures": {"kernels", "model", "solvers"},
    "result": {*CORE, "tables", "figures"},
    "fitting": {*CORE, "tables", "result"},
    "softmax": {*CORE, "tables", "result"},
    "analysis": {*CORE, "tables", "figures", "result", "fitting"},
    "studies": {*CORE, "families", "figures", "fitting"},
    "pipeline": {*CORE, "kernels", "tables", "families", "figures", "report"}
    | {"result", "fitting", "analysis", "studies"},
    "cli": {"tables", "figures", "result", "fitting", "analysis", "pipeline"},
}


def forbidden(imports):
    """Return the pairs of parts that these (module, imported module) pairs join the wrong way."""
    parts = {(module.split(".")[1], used.split(".")[1]) for module, used in imports}
    return {(part, used) for part, used in parts if used not in {part, "common", *MAY_IMPORT.get(part, ())}}


def test_imports_point_one_way():
    assert {module.split(".")[1] for module in MODULES} == MAY_IMPORT.keys()
    assert not forbidden((module, used) for module in MODULES for used in sources.direct_imports(module))


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    imports = {module: sources.direct_imports(module) - {module} for module in MODULES}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == MODULES


def test_a_kernel_depends_on_its_callees_in_other_files():
    used = sources.imported_modules("gslfast.kernels.small.descent")
    assert {"gslfast.kernels.small.step", "gslfast.kernels.exponential", "gslfast.kernels.lanes"} <= used
    assert "gslfast.kernels.small.svd" not in used
