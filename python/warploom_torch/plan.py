"""Runs a launch plan's steps on the sizes of one call."""

from collections.abc import Sequence
from typing import NamedTuple

from . import arithmetic
from .description import BundleError, Geometry, Kernel

MAX_BLOCKS = 2**31 - 1
MAX_SCRATCH_ELEMENTS = 2**48
SCRATCH_ALIGN_BYTES = 256


class RequirementError(BundleError):
    """The arguments break a requirement of one specialisation, which another may not have."""


class Machine(NamedTuple):
    """What a plan may ask of the GPU."""

    sm_count: int
    resident_clusters: int


def evaluate(
    kernel: Kernel, tensors: Sequence[Geometry], scalars: Sequence[float], machine: Machine
) -> tuple[int, ...]:
    """The value of each step. Arguments that break one of the kernel's requirements are refused."""
    plan = kernel.plan
    values: list[int] = []
    try:
        for step in plan["steps"]:
            match step:
                case {"constant": bits}:
                    values.append(bits)
                case {"scalar": nth}:
                    values.append(_scalar_bits(plan["scalars"][nth], scalars[nth]))
                case {"extent": {"tensor": tensor, "mode": mode}}:
                    values.append(tensors[tensor].shape[mode])
                case {"stride": {"tensor": tensor, "mode": mode}}:
                    values.append(tensors[tensor].strides[mode])
                case "sm_count" | "resident_clusters":
                    values.append(getattr(machine, step))
                case {"apply": {"op": op, "dtype": dtype, "operand_dtype": operand_dtype, "operands": slots}}:
                    values.append(arithmetic.apply(op, dtype, operand_dtype, [values[slot] for slot in slots]))
    except NotImplementedError as error:
        raise BundleError(f"kernel `{kernel.name}` needs {error}, which only the Rust runtime has") from error
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise BundleError(f"the launch plan of {kernel.name!r} is damaged in step {len(values)}: {error}") from error
    for requirement in plan["requirements"]:
        if not values[requirement["holds"]]:
            raise RequirementError(*kernel.failure(requirement["failure"]).args)
    if values[plan["blocks"]] > MAX_BLOCKS:
        raise BundleError(f"kernel `{kernel.name}` asks for {values[plan['blocks']]} blocks, over {MAX_BLOCKS}")
    for piece in plan["scratch"]:
        if values[piece["elements"]] >= MAX_SCRATCH_ELEMENTS:
            raise BundleError(f"kernel `{kernel.name}` asks for {values[piece['elements']]} elements of scratch")
    return tuple(values)


def _scalar_bits(argument: dict[str, str], value: float) -> int:
    dtype = argument["dtype"]
    if "f" in dtype:
        return arithmetic.encode(dtype, value)
    if isinstance(value, int) and arithmetic.decode(dtype, bits := arithmetic.encode(dtype, value)) == value:
        return bits
    raise BundleError(f"`{argument['name']}` is {dtype}, which cannot hold {value!r}")


def scratch_sizes(kernel: Kernel, values: Sequence[int]) -> list[int]:
    """The bytes of each piece of scratch, rounded up so that the next is aligned."""
    bits = [values[piece["elements"]] * arithmetic.bits_of(piece["dtype"]) for piece in kernel.plan["scratch"]]
    return [-(-size // (8 * SCRATCH_ALIGN_BYTES)) * SCRATCH_ALIGN_BYTES for size in bits]
