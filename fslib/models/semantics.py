"""The hybrid semantic module: equations 4 to 9 and 15."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fslib.models.head import Blueprint, Task
from fslib.models.layers import mlp, unit

HIDDEN = 128
TAU = 10.0  # of eq. 15
SAME_WORD = 0.9999  # the cosine from which two vectors count as one word


class Semantics(nn.Module):
    """Gives each support a semantic vector from its class's name, related words and its own image."""

    words: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width = blueprint.words.shape[1]
        self.use_visual = blueprint.variant in ("label+visual", "full", "wrong-names")
        self.use_supplementary = blueprint.variant in ("label+supplementary", "full", "wrong-names")
        self.from_task = blueprint.supplementary == "task"
        self.register_buffer("words", blueprint.words.clone())
        # Word vectors have length 1. From this start, eq. 6's logits are sqrt(W) times a cosine.
        self.w_query, self.w_key = (nn.Parameter(torch.eye(width) * width**0.5) for _ in range(2))
        self.f_map = mlp(blueprint.centres.shape[1], HIDDEN, width)

    def supplementary(self, names: Tensor) -> Tensor:
        """S_a: the training classes' words (A, W), or the task's own (B, n, W)."""
        return names if self.from_task else self.words

    def attention(self, names: Tensor) -> Tensor:
        """Eq. 4 to 6: (B, n, A). A label's own word is masked, since no test label would find itself."""
        own = unit(names) @ unit(self.supplementary(names)).mT > SAME_WORD
        query = names @ self.w_query  # eq. 4
        key = self.supplementary(names) @ self.w_key  # eq. 5
        return (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(own, -1e9).softmax(-1)  # eq. 6

    def forward(self, task: Task) -> tuple[Tensor, Tensor | None]:
        """s_i (B, S, W), and v_i if this variant has it."""
        hybrid = task.names
        if self.use_supplementary:
            hybrid = task.names + self.attention(task.names) @ self.supplementary(task.names)  # eq. 7
        if not self.use_visual:
            return task.onehot @ hybrid, None
        visual = self.f_map(task.support)  # eq. 8
        return visual + task.onehot @ hybrid, visual  # eq. 9

    def alignment_loss(self, task: Task, visual: Tensor) -> Tensor:
        """Eq. 15: an image should resemble the supplementary words as its label does."""
        words = unit(self.supplementary(task.names)).mT
        label, image = ((TAU * unit(x) @ words).log_softmax(-1) for x in (task.onehot @ task.names, visual))
        return F.kl_div(image, label, log_target=True, reduction="none").sum(-1).mean()
