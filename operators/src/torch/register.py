"""Makes Rust operators custom ops of PyTorch. Each extension module has a copy of this file compiled in."""

import atexit
import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling

Function = Callable[..., Any]

_PLAIN_TENSORS = frozenset([torch.Tensor, torch.nn.Parameter])
_PLAIN_SCALARS = frozenset([bool, int, float, type(None)])
# While any of these holds, something watches or rewrites the calls that pass through the dispatcher.
_DISPATCHER_USERS = (
    torch._C._is_any_autocast_enabled,
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._get_tracing_state,
    torch._C._autograd._profiler_enabled,
)
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta")
# Dropping a library removes what it registered.
_libraries: list[Any] = []


class Parameter(NamedTuple):
    name: str
    type: str
    is_optional: bool
    is_mutated: bool
    default: float | None
    dtypes: list[Any]
    # The position of the type parameter that its elements have.
    generic: int | None


class Gradients(NamedTuple):
    backward: str
    # For each argument of the backward operator: "argument", "result" or "gradient", and a position.
    sources: list[tuple[str, int]]
    of_arguments: list[int | None]


class Operator(NamedTuple):
    name: str
    doc: str
    native: Any
    parameters: list[Parameter]
    # Whether each result can be None.
    results: list[bool]
    autocast: str
    gradients: Gradients | None

    def defaults(self) -> list[str]:
        """What follows each parameter's name. Only the last ones can have defaults."""
        required = [at for at, it in enumerate(self.parameters) if it.default is None and not it.is_optional]
        return ["" if at <= required[-1] else f"={it.default!r}" for at, it in enumerate(self.parameters)]

    def schema(self) -> str:
        def declared(at: int, it: Parameter) -> str:
            kind = "SymInt" if it.type == "int" else it.type
            return f"{kind}{f'(a{at}!)' * it.is_mutated}{'?' * it.is_optional} {it.name}"

        defaults = self.defaults()
        arguments = [declared(at, it) + defaults[at] for at, it in enumerate(self.parameters)]
        results = ", ".join("Tensor" + "?" * is_optional for is_optional in self.results)
        return f"({', '.join(arguments)}) -> {results if len(self.results) == 1 else f'({results})'}"

    def signature(self) -> inspect.Signature:
        def annotation(kind: str, is_optional: bool) -> Any:
            named = {"Tensor": torch.Tensor, "bool": bool, "int": int, "float": float}[kind]
            return named | None if is_optional else named

        parameters = [
            inspect.Parameter(
                it.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=it.default if default else inspect.Parameter.empty,
                annotation=annotation(it.type, it.is_optional),
            )
            for it, default in zip(self.parameters, self.defaults(), strict=True)
        ]
        results = [annotation("Tensor", is_optional) for is_optional in self.results] or [None]
        returned = results[0] if len(results) == 1 else tuple.__class_getitem__(tuple(results))
        return inspect.Signature(parameters, return_annotation=returned)


def fill(module: ModuleType, operators: list[Operator], synchronize: Function) -> None:
    """Registers the operators under `torch.ops.PACKAGE`, and gives the module a function for each."""
    namespace = module.__name__.partition(".")[0]

    def type_stubs() -> str:
        """The text of a `.pyi` file for this module."""
        return "\n".join(["import torch\n", *(_stub(name, it) for name, it in functions.items())])

    functions = {"synchronize": synchronize, "type_stubs": type_stubs}
    for operator in operators:
        if operator.name in functions:
            raise ImportError(f"{namespace} has two functions called `{operator.name}`; rename the operator")
        functions[operator.name] = _register(namespace, operator, functions)
        functions[operator.name].__module__ = module.__name__
    vars(module).update(functions, __all__=[*vars(module).get("__all__", []), *functions])
    # Otherwise a check that fails in a program's last kernel would go unheard.
    atexit.register(synchronize)


def _stub(name: str, function: Function) -> str:
    signature = inspect.signature(function)
    if signature.return_annotation is signature.empty:
        signature = signature.replace(return_annotation=None)
    return f"def {name}{signature}:\n    {repr(function.__doc__) if function.__doc__ else '...'}\n"


def _register(namespace: str, operator: Operator, functions: dict[str, Function]) -> Function:
    name, run = f"{namespace}::{operator.name}", operator.native.run
    mutated = [it.name for it in operator.parameters if it.is_mutated]
    # PyTorch inspects the source of what it is given.
    custom = torch.library.custom_op(name, lambda *a, **k: run(*a, **k), mutates_args=mutated, schema=operator.schema())
    custom.register_fake(lambda *a, **k: operator.native.fake(*a, **k))
    if operator.gradients:
        _register_autograd(custom, operator, operator.gradients, functions)
    op = getattr(getattr(torch.ops, namespace), operator.name).default
    _libraries.append(library := torch.library.Library(namespace, "FRAGMENT"))
    for device, key in _AUTOCAST_KEYS.items():
        library.impl(op, functools.partial(_autocast, op, operator, device), key)
    for key in _AUTOGRAD_KEYS:
        guarded = functools.partial(_guard_autograd, name, operator, torch.library.get_kernel(op, key))
        library.impl(op, guarded, key, with_keyset=True)

    def call(*arguments: Any, **named: Any) -> Any:
        given = (*arguments, *named.values()) if named else arguments
        if not is_compiling() and _is_plain(given):
            return run(*arguments, **named)
        return op(*map(_unboxed, arguments), **{name: _unboxed(it) for name, it in named.items()})

    # torch.compile counts recompilations for each code object.
    call.__code__ = call.__code__.replace(co_name=operator.name)
    call.__name__ = call.__qualname__ = operator.name
    call.__doc__ = operator.doc
    vars(call)["__signature__"] = operator.signature()
    return call


def _unboxed(argument: Any) -> Any:
    """torch.compile makes an array of a NumPy scalar, which no scalar parameter takes."""
    is_numpy = type(argument).__module__ == "numpy"
    return argument.item() if is_numpy and argument.ndim == 0 else argument


def _guard_autograd(name: str, operator: Operator, kernel: Any, keys: Any, *arguments: Any) -> Any:
    """Refuses the calls for which a custom op would silently give no derivative."""
    tensors = [it for it in arguments if isinstance(it, torch.Tensor)]
    written = [it for parameter, it in zip(operator.parameters, arguments, strict=False) if parameter.is_mutated]
    if written and torch.is_grad_enabled() and any(it.requires_grad for it in tensors):
        raise RuntimeError(f"{name} writes in place, which autograd cannot follow; use torch.no_grad() or detach()")
    if any(it is not None and it.is_neg() for it in written):
        raise RuntimeError(f"{name} cannot write to a negated view; use resolve_neg()")
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(it).tangent is not None for it in tensors):
        raise NotImplementedError(f"{name} has no forward-mode derivative")
    return kernel.call_boxed(keys, *arguments)


def _is_plain(arguments: Sequence[Any]) -> bool:
    """Whether the dispatcher would do nothing but call the kernel. Passing through it takes longer than a launch."""
    for it in arguments:
        if type(it) in _PLAIN_TENSORS:
            if (it.requires_grad and torch.is_grad_enabled()) or it.is_neg() or it.is_meta:
                return False
        elif type(it) not in _PLAIN_SCALARS:
            return False
    for is_active in _DISPATCHER_USERS:
        if is_active():
            return False
    return bool(forward_ad._current_level < 0)


def _register_autograd(custom: Any, operator: Operator, gradients: Gradients, functions: dict[str, Function]) -> None:
    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = output if len(operator.results) > 1 else (output,)
        for parameter, given, gradient in zip(operator.parameters, inputs, gradients.of_arguments, strict=True):
            if gradient is None and isinstance(given, torch.Tensor) and given.requires_grad:
                raise RuntimeError(f"{gradients.backward} gives no gradient for `{parameter.name}`; detach it")
        constant = [it for at, it in enumerate(results) if it is not None and ("gradient", at) not in gradients.sources]
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(False)
        ctx.results = [None if it is None else (it.shape, it.dtype, it.device) for it in results]
        known = {"argument": inputs, "result": results}
        values = [known[kind][at] if kind in known else None for kind, at in gradients.sources]
        ctx.save_for_backward(*(it if isinstance(it, torch.Tensor) else None for it in values))
        ctx.scalars = [None if isinstance(it, torch.Tensor) else it for it in values]

    def backward(ctx: Any, *d_results: Any) -> tuple[Any, ...]:
        function, arguments = functions[gradients.backward], []
        for (kind, at), tensor, scalar in zip(gradients.sources, ctx.saved_tensors, ctx.scalars, strict=True):
            if kind != "gradient":
                arguments.append(scalar if tensor is None else tensor)
            elif (d_results[at] is None or d_results[at]._is_zerotensor()) and ctx.results[at] is not None:
                shape, dtype, device = ctx.results[at]
                arguments.append(torch.zeros(shape, dtype=dtype, device=device))
            else:
                arguments.append(d_results[at])
        # The types are already those of the forward pass.
        with torch._C._DisableAutocast():
            made = function(*arguments)
        made = made if isinstance(made, tuple) else (made,)
        # The dispatcher leaves out arguments that have their defaults.
        wanted = zip(ctx.needs_input_grad, gradients.of_arguments, strict=False)
        return tuple(made[at] if is_wanted and at is not None else None for is_wanted, at in wanted)

    custom.register_autograd(backward, setup_context=save)


def _autocast(op: Function, operator: Operator, device: str, *arguments: Any) -> Any:
    lower = torch.get_autocast_dtype(device)
    pairs = list(zip(operator.parameters, arguments, strict=False))

    def is_eligible(it: Any) -> bool:
        return isinstance(it, torch.Tensor) and it.dtype in (torch.float16, torch.bfloat16, torch.float32)

    def cast(parameter: Parameter, given: Any) -> Any:
        if parameter.is_mutated or not is_eligible(given):
            return given
        alike = [(it, other) for it, other in pairs if it.generic == parameter.generic and is_eligible(other)]
        written = [other.dtype for it, other in alike if it.is_mutated]
        widest = functools.reduce(torch.promote_types, [other.dtype for _, other in alike])
        preferred = {"Widest": widest, "Lower": lower, "F32": torch.float32}[operator.autocast]
        choices = [*written, preferred, given.dtype, lower, torch.float32]
        return given.to(next((dtype for dtype in choices if dtype in parameter.dtypes), given.dtype))

    with torch.autocast(device, enabled=False):
        return op(*(cast(parameter, given) for parameter, given in pairs))
