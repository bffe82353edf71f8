import torch

from fslib.augment import DRAWS, SHIFT_DRAWS, augment, resize, rotate, shift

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


def test_each_image_gets_its_own_quarter_turns():
    image = torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)[..., None]
    turned = rotate(torch.stack([image + 10 * number for number in range(4)]), torch.tensor([2, 0, 3, 1]))
    assert turned.flatten(1).tolist() == [[4, 3, 2, 1], [11, 12, 13, 14], [23, 21, 24, 22], [32, 34, 31, 33]]


def test_a_shift_moves_whole_pixels_and_mirrors_only_if_allowed():
    draws = torch.full((2, SHIFT_DRAWS), 0.5)
    draws[0, 0], draws[1, 2] = 1, 0  # one pixel up, and a flip
    plain = resize(IMAGES, 8)
    moved = plain[0][:, [1, 2, 3, 4, 5, 6, 7, 6]]
    assert torch.equal(shift(IMAGES, draws, strong=False, mirror=True), torch.stack([moved, plain[1].flip(2)]))
    assert torch.equal(shift(IMAGES, draws, strong=False, mirror=False), torch.stack([moved, plain[1]]))


def test_a_strong_view_has_a_hole():
    expected = resize(IMAGES, 8)
    expected[..., 3:5, 3:5] = 0
    found = shift(IMAGES, torch.full((2, SHIFT_DRAWS), 0.5), strong=True, mirror=True)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
