"""The networks, as plain PyTorch modules. docs/method.md spells out the equations, whose numbers are the papers' own.

Axes: B episodes, S supports, Q queries, U unlabelled images, N nodes, n classes, D feature width, W word width,
A supplementary words.
"""

from typing import Any

from fslib.models.conv4 import Conv4, Conv4Plus
from fslib.models.encoder import Encoder
from fslib.models.head import Head
from fslib.models.heads.alpha_tim import AlphaTIM
from fslib.models.heads.am3 import AM3
from fslib.models.heads.dn4 import DN4
from fslib.models.heads.feat import FEAT
from fslib.models.heads.finetune import FineTune
from fslib.models.heads.gnn import GNN
from fslib.models.heads.hybrid import Hybrid
from fslib.models.heads.hybrid_plus import HybridPlus, HybridPlusPlus
from fslib.models.heads.maml import MAML
from fslib.models.heads.matching import Matching
from fslib.models.heads.prototype import Prototype
from fslib.models.heads.pt_map import PTMAP
from fslib.models.heads.relation import Relation
from fslib.models.heads.soft_kmeans import SoftKMeans
from fslib.models.heads.tpn import TPN, PublishedTPN
from fslib.models.resnet12 import ResNet12, ResNet12Plus
from fslib.models.scuttle import GCN, Scuttle, Tapped, cnn3, knn_graph

BACKBONES: dict[str, Any] = {"conv4": Conv4, "conv4+": Conv4Plus, "resnet12": ResNet12, "resnet12+": ResNet12Plus}
HEADS: dict[str, type[Head]] = {
    "alpha-tim": AlphaTIM,
    "am3": AM3,
    "dn4": DN4,
    "feat": FEAT,
    "finetune": FineTune,
    "gnn": GNN,
    "hybrid": Hybrid,
    "hybrid+": HybridPlus,
    "hybrid++": HybridPlusPlus,
    "maml": MAML,
    "matching": Matching,
    "prototype": Prototype,
    "pt-map": PTMAP,
    "relation": Relation,
    "soft-kmeans": SoftKMeans,
    "tpn": TPN,
    "tpn-published": PublishedTPN,
}
_PUBLIC = (Encoder, *BACKBONES.values(), *HEADS.values(), Scuttle, Tapped, GCN, cnn3, knn_graph)
__all__ = [each.__name__ for each in _PUBLIC]


def __getattr__(name: str) -> Any:
    """`accelerated` lends a network the workbench's CPU kernels."""
    if name != "accelerated":
        raise AttributeError(f"module 'fslib.models' has no attribute {name!r}")
    from fslib.bench.kernels import accelerated

    return accelerated
