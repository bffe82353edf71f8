"""A user's own loss and augmentation in the backbone's training."""

import copy
import inspect

import torch.nn.functional as F
from torch import Tensor, nn

from fslib import augment
from fslib.bench import own_code
from fslib.bench.experiment import Experiment, Hook
from fslib.errors import InputError
from fslib.models.encoder import Encoder


class OwnLoss(nn.Module):
    """`loss(features, labels)` as a function, a module, or a module's class that is built from (width, classes)."""

    def __init__(self, hook: Hook, encoder: Encoder, classes: int) -> None:
        super().__init__()
        given = hook.function
        self.loss = copy.deepcopy(given) if isinstance(given, nn.Module) else given
        if inspect.isclass(hook.function):
            with own_code.user_errors(
                f"A loss's class is built as {hook.function.__name__}(width, classes), which failed"
            ):
                self.loss = given(sum(encoder.pooled_widths), classes)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        with own_code.user_errors("loss(features, labels) failed"):
            loss = self.loss(features, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError("loss(features, labels) must give one number that depends on the features.")
        return loss.reshape(())


def augmented(e: Experiment, images: Tensor, draws: Tensor) -> Tensor:
    """uint8 (N, H, W, 3) images as the network's input in training. The user's `augment` may stack several views."""
    size = e.s.crop_size
    if "augment" not in e.hooks:
        return augment.augment(images, draws, size)
    with own_code.user_errors("augment(images) failed"):
        views = e.hooks["augment"].function(images.permute(0, 3, 1, 2) / 255)
    is_batch = isinstance(views, Tensor) and views.ndim == 4 and views.shape[1] == 3 and views.is_floating_point()
    if not is_batch or not len(views) or len(views) % len(images):
        found = f"{views.dtype} {tuple(views.shape)}" if isinstance(views, Tensor) else f"a {type(views).__name__}"
        raise InputError(
            f"augment got {len(images)} images and gave {found}. It must give floats from 0 to 1 of shape "
            "(N, 3, H, W), or several such views joined by torch.cat."
        )
    if views.shape[2:] != (size, size):
        views = F.interpolate(views, (size, size), mode="bilinear")
    return augment.standardise(255 * views)
