"""Adapt Numba's compiler to skip the work that kernels do not need, which is over half of it.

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
    """Hold a kernel's LLVM code, and optimise it once, after its subroutines have been linked in."""

    has_vectors = False

    def _optimize_functions(self, module: Any) -> None:
        """Set the module's data layout, and skip Numba's optimisation of each single function."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Run LLVM's optimisation passes over the whole linked module."""
        # A kernel with vectors of its own has nothing left that is worth vectorising.
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=not self.has_vectors)
        passes.run(self._final_module, builder)


class _SubroutineLibrary(_KernelLibrary):
    """Hold a subroutine as unoptimised LLVM IR, for the kernels that call it to link in."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # there is no machine code to give an environment

    def _optimize_final_module(self) -> None:
        """Do nothing, since the kernel that links this code in will optimise it."""

    def _finalize_final_module(self) -> None:
        """Mark the library as finished without making machine code."""
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLowering(NativeLowering):
    """Run Numba's lowering pass with `LeanLower`."""

    _name = "gslfast_lowering"
    lowering_class = LeanLower


class _CachingTypingContext:
    """Wrap Numba's typing context, so that it works out a type such as that of `int + int` only once."""

    _known: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        """Forward any other attribute to the wrapped typing context."""
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Return the signature of a call, from a cache unless it has keywords or calls compiled code."""
        if keywords or isinstance(function, types.Dispatcher):
            return self._context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in self._known:
            self._known[key] = self._context.resolve_function_type(function, arguments, keywords)
        return self._known[key]


class KernelCompiler(CompilerBase):
    """Compile a kernel by Numba's nopython pipeline, without the passes that kernels do not need."""

    library: ClassVar[type] = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        """Install our typing context and code library, and return the shortened pipeline in a list."""
        self.state.typingctx = _CachingTypingContext(self.state.typingctx)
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
    """Compile a subroutine to LLVM IR only."""

    library = _SubroutineLibrary
