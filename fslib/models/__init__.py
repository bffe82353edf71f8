"""The networks. They know nothing of files, training or plots.

Axes: B episodes, S supports, Q queries, N = S + Q nodes, n classes, D feature width, W word width,
A supplementary words. Equation numbers are the papers' own; docs/method.md spells them out.
"""

from fslib.models.baselines import AM3, GNN, TPN, AlphaTIM, Matching, Prototype
from fslib.models.head import Head
from fslib.models.hybrid import Hybrid
from fslib.models.hybrid_plus import HybridPlus

HEADS: dict[str, type[Head]] = {
    "prototype": Prototype,
    "matching": Matching,
    "gnn": GNN,
    "am3": AM3,
    "tpn": TPN,
    "alpha-tim": AlphaTIM,
    "hybrid": Hybrid,
    "hybrid+": HybridPlus,
}
