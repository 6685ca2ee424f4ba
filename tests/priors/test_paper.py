import numpy as np
import torch

from meshconv.priors import STD


def test_without_constraints_it_is_the_same_iteration(domain, scenes):
    logits = scenes.noise(domain)
    torch.testing.assert_close(STD(method="paper")(logits, domain), STD()(logits, domain))


def test_sinkhorn_steps_reach_the_exact_volumes_slowly(domain, scenes):
    logits, bounds = 4 * scenes.noise(domain), [[[0.7, 0.7], [0, 0.05], [np.nan, np.nan]]]
    exact = STD(0)(logits, domain, volumes=bounds)
    few, many = (STD(0, steps=k, method="paper")(logits, domain, volumes=bounds) for k in (3, 90))
    assert (few - exact).abs().max() > 0.01
    assert (many - exact).abs().max() < 1e-3


def test_dual_ascent_approaches_the_exact_star():
    y, x = np.mgrid[:21, :21] - 10
    r = np.hypot(x, y)
    logits, centre = (
        torch.tensor(1.5 * np.exp(-((r - 5) ** 2) / 12) - 0.7)[None, None],
        [[[10, 10]]],
    )
    exact = STD(0)(logits, centers=centre)
    errors = [
        (STD(0, steps=k, method="paper")(logits, centers=centre) - exact)[0, 0][r < 5].abs().mean()
        for k in (0, 10, 400)
    ]
    assert errors[0] > errors[1] > 3 * errors[2]
