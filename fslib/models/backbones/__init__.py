"""The built-in backbones F, one a file."""

from typing import TYPE_CHECKING

from fslib.bench.registry import Registry

if TYPE_CHECKING:
    from fslib.models.encoder import BuiltIn

BACKBONES: "Registry[type[BuiltIn]]" = Registry(__name__)
