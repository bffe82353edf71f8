"""The few-shot methods, one a file. docs/method.md says how each differs from its paper."""

from typing import TYPE_CHECKING

from fslib.bench.registry import Registry

if TYPE_CHECKING:
    from fslib.models.head import Head

HEADS: "Registry[type[Head]]" = Registry(__name__)
READ_THE_BACKBONE = (
    "dn4",
    "finetune",
    "maml",
    "relation",
)  # they need the images and take longer, so they run when named
