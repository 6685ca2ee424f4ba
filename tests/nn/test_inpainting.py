import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional
from torch.testing import assert_close

import meshconv as mc


@given(st.integers(0, 999), st.sampled_from([1, 3, 5]), st.integers(1, 3), st.integers(2, 3))
def test_the_growing_mask_is_a_dilation(seed, size, gap, dim):
    known = np.random.default_rng(seed).random((14, 17, 9)[:dim]) < 0.01
    stencil = np.zeros([gap * (size - 1) + 1] * dim, bool)
    stencil[(slice(None, None, gap),) * dim] = True
    layer, mask = (
        mc.InpaintingConv(1, 1, size, dilation=gap, dim=dim),
        torch.tensor(known)[None, None],
    )
    x = torch.randn(mask.shape)
    for _ in range(3):
        (x, mask), known = layer(x, mask), ndimage.binary_dilation(known, stencil)
        assert np.array_equal(mask[0, 0], known) and not x[~mask].any()


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_it_follows_the_formula_window_by_window(size, stride, gap, groups, by_channel):
    moves = {"stride": stride, "dilation": gap, "padding": (1, 2)}
    layer = mc.InpaintingConv(4, 6, size, groups=groups, **moves).double()
    x, mask = torch.randn(2, 4, 9, 11).double(), torch.rand(2, 4 if by_channel else 1, 9, 11) < 0.2
    values, known = (
        functional.unfold(field, size, **moves).unflatten(1, (groups, -1))
        for field in (x * mask, mask.expand_as(x).double())
    )
    counts = known.sum(2, keepdim=True)
    expected = layer.weight.view(groups, 6 // groups, -1) @ values * known.shape[2] / counts
    expected = (expected + layer.bias.view(groups, -1, 1)).where(counts > 0, 0)
    y, grown = layer(x.where(mask, torch.nan), mask)
    assert_close(y.flatten(2), expected.flatten(1, 2))
    assert grown.expand_as(y).equal(y != 0)


def test_without_holes_it_is_conv2d():
    options = {"stride": (2, 1), "padding": 0, "dilation": 2, "groups": 2}
    plain, layer = (
        torch.nn.Conv2d(4, 6, (3, 2), **options),
        mc.InpaintingConv(4, 6, (3, 2), **options),
    )
    layer.load_state_dict(plain.state_dict())
    x = torch.randn(3, 4, 12, 9)
    y, mask = layer(x, torch.ones(1, 1, 12, 9))
    assert_close(y, plain(x))
    assert mask.dtype == torch.float32 and mask.all()


def test_derivatives_with_nan_in_the_holes():
    layer, mask = mc.InpaintingConv(2, 2, stride=2, groups=2).double(), torch.rand(1, 1, 6, 5) < 0.4
    x = torch.randn(1, 2, 6, 5).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: layer(x, mask)[0], x)
    layer(x.where(mask, torch.nan), mask)[0].sum().backward()
    assert layer.weight.grad.isfinite().all() and not x.grad.where(~mask, 0).any()


def test_autocast():
    layer, x, mask = (
        mc.InpaintingConv(8, 8, 7),
        torch.randn(1, 8, 9, 9),
        torch.rand(1, 8, 9, 9) < 0.9,
    )
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = layer(x, mask)[0]
    assert_close(y.float(), layer(x, mask)[0], atol=0.05, rtol=0.05)


def test_what_does_not_fit_is_refused():
    layer, x = mc.InpaintingConv(2, 2), torch.zeros(1, 2, 5, 5)
    for call, message in [
        (lambda: mc.InpaintingConv(3, 4, groups=2), "groups"),
        (lambda: mc.InpaintingConv(3, 4, stride=0), "stride"),
        (lambda: layer(x, torch.ones(5, 5)), "mask has the shape"),
        (lambda: layer(x, mc.Grid(np.ones((5, 5)))), "domain.mask"),
        (lambda: layer(x[:, :1], x), "takes 2 channels"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
