from pathlib import Path

import gslfast
from gslfast import sources

# A module imports from its own layer and from earlier ones.
LAYERS = [
    {"errors", "files", "interrupt", "options", "sources"},
    {"kernels"},
    {"solvers", "tables", "families"},
    {"fitting", "labelling", "result", "analysis", "softmax", "figures"},
    {"studies", "pipeline", "report"},
    {"cli"},
]


def layer(module):
    return next(depth for depth, names in enumerate(LAYERS) if module.split(".")[1] in names)


def test_imports_point_one_way():
    root = Path(gslfast.__file__).parent
    paths = [path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py")]
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths} - {"gslfast"}
    backwards = {
        (module, used)
        for module in modules
        for used in sources.direct_imports(module)
        if layer(used) > layer(module)
    }
    assert len(modules) > 50
    assert not backwards


def test_the_public_names():
    names = (
        "Fit InputError InputWarning Table bootstrap choose_k fit fit_many interaction_rank load_fit pmi_rank"
    )
    assert gslfast.__all__ == [*names.split(), "read_table", "snakefile", "softmax"]
    assert all(getattr(gslfast, name) for name in gslfast.__all__)


def test_a_kernel_depends_on_its_callees_in_other_files():
    used = sources.imported_modules("gslfast.kernels.small.descent")
    assert {"gslfast.kernels.small.step", "gslfast.kernels.exponential", "gslfast.kernels.lanes"} <= used
    assert "gslfast.kernels.small.svd" not in used
