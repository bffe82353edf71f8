"""The networks, as plain PyTorch modules. They know nothing of files, training or plots.

Axes: B episodes, S supports, Q queries, N = S + Q nodes, n classes, D feature width, W word width,
A supplementary words. Equation numbers are the papers' own; docs/method.md spells them out.
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that settings can be checked without waiting for torch.
_MODULES = {
    "Encoder": "encoder",
    "Conv4": "backbones.conv4",
    "Conv4Plus": "backbones.conv4_plus",
    "ResNet12": "backbones.resnet12",
    "ResNet12Plus": "backbones.resnet12_plus",
    "Hybrid": "heads.hybrid",
    "HybridPlus": "heads.hybrid_plus",
    "HybridPlusPlus": "heads.hybrid_plus_plus",
    "AlphaTIM": "heads.alpha_tim",
    "AM3": "heads.am3",
    "DN4": "heads.dn4",
    "FEAT": "heads.feat",
    "FineTune": "heads.finetune",
    "GNN": "heads.gnn",
    "MAML": "heads.maml",
    "Matching": "heads.matching",
    "Prototype": "heads.prototype",
    "PTMAP": "heads.pt_map",
    "Relation": "heads.relation",
    "TPN": "heads.tpn",
    "accelerated": "..bench.kernels",
    "knn_graph": "scuttle",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fslib.models' has no attribute {name!r}")
    return getattr(import_module("." * (name != "accelerated") + _MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
