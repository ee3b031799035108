"""Checks that a plan read from a file has each field that a launch uses, and refers only to what it holds."""

from collections.abc import Callable
from typing import Any

_DTYPES = (
    *(f"{sign}{bits}" for sign in "ui" for bits in (1, 2, 4, 6, 8, 16, 32, 64)),
    *("bool", "f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2", "e2m1", "e2m3", "e3m2", "e8m0"),
)
_MAX_RANK = 8


def damaged_field(plan: dict[str, Any]) -> str | None:
    """The first field that is missing or malformed, if any is. Each check may rely on those before it."""

    def slot(value: Any) -> bool:
        return _below(value, len(plan["steps"]))

    checks: dict[str, Callable[[Any], bool]] = {
        "entry": lambda entry: isinstance(entry, str) and entry.isprintable(),
        "tensors": _each(_is_tensor),
        "scalars": _each(_is_argument),
        "steps": lambda steps: isinstance(steps, list) and all(_is_step(plan, at) for at in range(len(steps))),
        "failures": _each(lambda it: isinstance(it["cause"], str) and isinstance(it["calls"], list)),
        "requirements": _each(lambda it: slot(it["holds"]) and _below(it["failure"], len(plan["failures"]))),
        "scratch": _each(lambda it: it["dtype"] in _DTYPES and slot(it["elements"]) and isinstance(it["zeroed"], bool)),
        "tensor_maps": _each(lambda it: _is_tensor_map(plan, it)),
        "parameters": _each(lambda it: _is_parameter(plan, it)),
        "blocks": slot,
        "threads": lambda threads: threads and _below(threads, 1025),
        "cluster": lambda blocks: blocks and _below(blocks, 17),
        "shared_bytes": lambda size: _below(size, 1 << 31),
        "starts_early": lambda flag: isinstance(flag, bool),
    }
    for field, is_sound in checks.items():
        try:
            if not is_sound(plan[field]):
                return field
        except (LookupError, TypeError):
            return field
    return None


def _below(value: Any, limit: int) -> bool:
    return type(value) is int and 0 <= value < limit


def _each(is_sound: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda items: isinstance(items, list) and all(map(is_sound, items))


def _is_argument(argument: Any) -> bool:
    return isinstance(argument["name"], str) and argument["dtype"] in _DTYPES


def _is_tensor(tensor: Any) -> bool:
    facts = tensor["facts"]
    return (
        _is_argument(tensor)
        and _below(facts["rank"], _MAX_RANK + 1)
        and (facts["unit_mode"] is None or _below(facts["unit_mode"], facts["rank"]))
        and all(_below(facts[alignment], 256) for alignment in ("align_bytes", "extent_align_bytes"))
        and all(isinstance(flag, bool) for flag in (tensor["writable"], facts["wide"]))
    )


def _is_buffer(plan: dict[str, Any], buffer: Any) -> bool:
    return _below(buffer, len(plan["tensors"]) + len(plan["scratch"]))


def _is_step(plan: dict[str, Any], at: int) -> bool:
    match step := plan["steps"][at]:
        case {"constant": bits}:
            return _below(bits, 1 << 64)
        case {"scalar": nth}:
            return _below(nth, len(plan["scalars"]))
        case {"extent": {"tensor": nth, "mode": mode}} | {"stride": {"tensor": nth, "mode": mode}}:
            return _below(nth, len(plan["tensors"])) and _below(mode, plan["tensors"][nth]["facts"]["rank"])
        case {"apply": {"op": _, "dtype": dtype, "operand_dtype": operand_dtype, "operands": [*slots]}}:
            return dtype in _DTYPES and operand_dtype in _DTYPES and all(_below(slot, at) for slot in slots)
    return step in ("sm_count", "resident_clusters")


def _is_tensor_map(plan: dict[str, Any], it: Any) -> bool:
    rank = len(it["extents"])
    return (
        1 <= rank <= 5
        and (len(it["stride_bytes"]), len(it["box_extents"])) == (rank - 1, rank)
        and _is_buffer(plan, it["buffer"])
        and all(_below(slot, len(plan["steps"])) for slot in (*it["extents"], *it["stride_bytes"], it["offset_bytes"]))
        and all(_below(extent, 1 << 32) for extent in it["box_extents"])
        and it["dtype"] in _DTYPES
        and it["swizzle_bytes"] in (0, 32, 64, 128)
        and isinstance(it["is_stored_to"], bool)
    )


def _is_parameter(plan: dict[str, Any], parameter: Any) -> bool:
    match parameter:
        case {"buffer": buffer}:
            return _is_buffer(plan, buffer)
        case {"value": {"slot": slot, "bytes": int(1 | 2 | 4 | 8)}}:
            return _below(slot, len(plan["steps"]))
        case {"tensor_map": index}:
            return _below(index, len(plan["tensor_maps"]))
    return bool(parameter == "failure_word")
