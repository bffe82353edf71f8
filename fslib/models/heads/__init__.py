"""The few-shot methods, one a file. docs/method.md says how each differs from its paper."""

from typing import TYPE_CHECKING

from fslib.core.registry import Registry

if TYPE_CHECKING:
    from fslib.models.head import Head

HEADS: "Registry[type[Head]]" = Registry(__name__)
