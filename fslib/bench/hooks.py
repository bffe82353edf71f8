"""A user's own loss and augmentation, in the form that the core's training takes, with their mistakes named."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from fslib.augment import standardise
from fslib.bench.own_code import user_errors
from fslib.errors import InputError


class OwnLoss(nn.Module):
    """`loss(features, labels)` as a function, a module, or a module's class that is built from (width, classes)."""

    def __init__(self, given: Callable[..., Any], width: int, classes: int) -> None:
        super().__init__()
        self.loss = copy.deepcopy(given) if isinstance(given, nn.Module) else given
        if inspect.isclass(given):
            with user_errors(f"A loss's class is built as {given.__name__}(width, classes), which failed"):
                self.loss = self.loss(width, classes)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        with user_errors("loss(features, labels) failed"):
            loss = self.loss(features, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError("loss(features, labels) must give one number that depends on the features.")
        return loss.reshape(())


def own_augment(given: Callable[..., Any], images: Tensor, draws: Tensor, size: int) -> Tensor:
    """uint8 (N, H, W, 3) images as the network's input. The user's function may stack several views."""
    with user_errors("augment(images) failed"):
        views = given(images.permute(0, 3, 1, 2) / 255)
    is_batch = isinstance(views, Tensor) and views.ndim == 4 and views.shape[1] == 3 and views.is_floating_point()
    if not is_batch or not len(views) or len(views) % len(images):
        found = f"{views.dtype} {tuple(views.shape)}" if isinstance(views, Tensor) else f"a {type(views).__name__}"
        raise InputError(
            f"augment got {len(images)} images and gave {found}. It must give floats from 0 to 1 of shape "
            "(N, 3, H, W), or several such views joined by torch.cat."
        )
    if views.shape[2:] != (size, size):
        views = F.interpolate(views, (size, size), mode="bilinear")
    return standardise(255 * views)
