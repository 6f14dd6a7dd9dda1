"""Frozen dataclasses that are pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Mark a field, such as a loop count, whose value is fixed when compiling."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Node:
    """Every subclass is a frozen dataclass and a pytree.

    Numbers and arrays are leaves, so changing them never recompiles. Functions, optax
    optimisers, strings, booleans and fields marked `static` belong to the structure.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(
            frozen=True, eq=False, init="__init__" not in vars(cls), repr=_plain_repr(cls)
        )(cls)
        jax.tree_util.register_pytree_node(cls, _flatten, cls._unflatten)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, without validating them."""
        return self._of(fields_of(self) | changes)

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def _of(cls, values: dict[str, Any]) -> Self:
        node = object.__new__(cls)
        node._set(**values)
        return node

    @classmethod
    def _unflatten(cls, structure: Any, leaves: Any) -> Self:
        names, fixed = structure
        return cls._of(dict(zip(names, leaves, strict=True)) | dict(fixed))


def _plain_repr(cls: type) -> bool:
    return "__repr__" not in vars(cls)


def fields_of(node: Any) -> dict[str, Any]:
    """Return a node's fields by name."""
    return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}


def _is_structure(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_is_structure, value))
    if callable(value):
        return not isinstance(value, Node | jax.tree_util.Partial)
    return isinstance(value, (str, bool))


def _flatten(node: Any) -> tuple[list[Any], Any]:
    leaves, fixed = {}, []
    for field in dataclasses.fields(node):
        name, value = field.name, getattr(node, field.name)
        if field.metadata.get("static") or _is_structure(value):
            fixed.append((name, value))
        else:
            leaves[name] = value
    return list(leaves.values()), (tuple(leaves), tuple(fixed))
