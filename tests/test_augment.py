import torch

from fslib.augment import DRAWS, augment, resize

IMAGES = torch.randint(0, 256, (2, 8, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_middle_draws_change_nothing_but_the_flip():
    draws = torch.full((2, DRAWS), 0.5)
    draws[1, 2] = 0.1
    plain = resize(IMAGES, 8)
    torch.testing.assert_close(augment(IMAGES, draws, 8), torch.stack([plain[0], plain[1].flip(2)]), atol=1e-4, rtol=0)


def test_the_smallest_crop_can_sit_in_a_corner():
    draws = torch.tensor([[1.0, 0.5, 1, 0, 1, 0.5, 0.5, 0.5]] * 2)  # a quarter of the area, bottom left
    torch.testing.assert_close(
        augment(IMAGES, draws, 4, min_area=0.25), resize(IMAGES[:, 4:, :4], 4), atol=1e-4, rtol=0
    )
