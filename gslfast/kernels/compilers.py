"""Numba's compiler without the work that kernels do not need, which is over half of it.

Numba optimises every function twice and makes machine code of it, and then does all that again in each
caller. Here a subroutine stays raw LLVM IR, and a kernel is optimised once, whole. This overrides private
methods, which is why pyproject.toml bounds Numba's version.
"""

from types import SimpleNamespace
from typing import Any, ClassVar

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

from gslfast.kernels.lowering import LeanLower

# For `with`, closures, `literal_unroll`, array expressions and the like, none of which kernels use.
_UNUSED_PASSES = {
    "WithLifting",
    "InlineClosureLikes",
    "RewriteSemanticConstants",
    "DeadBranchPrune",
    "RewriteDynamicRaises",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
    "DumpParforDiagnostics",
}


class _KernelLibrary(JITCodeLibrary):
    has_vectors = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # A kernel with vectors of its own has nothing left that is worth vectorising.
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=not self.has_vectors)
        passes.run(self._final_module, builder)


class _SubroutineLibrary(_KernelLibrary):
    codegen = SimpleNamespace(set_env=lambda *_: None)  # there is no machine code to give an environment

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLowering(NativeLowering):
    _name = "gslfast_lowering"
    lowering_class = LeanLower


class _RememberingTyper:
    """Numba's typing context, which works out the type of `int + int` only once."""

    _known: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, types.Dispatcher):
            return self._context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in self._known:
            self._known[key] = self._context.resolve_function_type(function, arguments, keywords)
        return self._known[key]


class KernelCompiler(CompilerBase):
    library: ClassVar[type] = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _RememberingTyper(self.state.typingctx)
        self.state.library = self.library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes[:] = [
            (_LeanLowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.__name__ not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class SubroutineCompiler(KernelCompiler):
    library = _SubroutineLibrary
