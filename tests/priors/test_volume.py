import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from meshconv.priors import STD

NAN = float("nan")


@pytest.mark.parametrize(("size", "temperature"), [(1, 1), (100, 0.05)])
@pytest.mark.parametrize("starred", [False, True])
@pytest.mark.parametrize("steps", [0, 10])
def test_volumes_are_met(domain, scenes, size, temperature, starred, steps):
    volumes = torch.tensor([[0.1, 0.6, 0.299, 0.001], [NAN, 0.0, 0.3, NAN]])
    logits = size * scenes.noise(domain, 4)
    logits[0] = size * logits[0].sign()  # plateaus, which must be split
    centres = scenes.sites(domain, 4) if starred else None
    u = STD(temperature=temperature, steps=steps)(logits, domain, None, volumes, centres)
    assert (domain.mean(u) - volumes).nan_to_num().abs().max() < 1e-5
    assert u.min() >= 0
    assert u[1, 1].max() == 0


@settings(max_examples=60)
@given(st.integers(0, 10_000), st.integers(2, 9), st.sampled_from([0, 1, 30, 2000]), st.booleans())
def test_any_feasible_bounds_are_met(seed, classes, size, starred):
    generator = np.random.default_rng(seed)
    shares = generator.dirichlet(np.full(classes, 0.5))
    margins = generator.choice([0, 0.02, 0.3], (classes, 2)) * [-1, 1]
    bounds = (shares[:, None] + margins).clip(0, 1)
    logits = size * (
        generator.normal(size=(classes, 7, 8)) + generator.normal(size=(classes, 1, 1))
    )
    centres = generator.uniform(0, 7, (1, classes, 2))
    centres[:, shares.argmax()] = NAN
    u = STD(steps=2)(
        torch.tensor(logits[None]).float(), None, None, bounds[None], centres if starred else None
    )
    volumes = u[0].mean((1, 2)).numpy()
    assert np.abs(volumes - volumes.clip(*bounds.T)).max() < 1e-5
    assert (u.sum(1) - 1).abs().max() < 1e-5


def test_bounds_give_the_constrained_minimum():
    logits, bounds = (
        torch.randn(1, 3, 2, 3, dtype=torch.float64),
        np.array([[0, 0.1], [0.2, 0.9], [0.6, 1]]),
    )
    o = logits.numpy().ravel()
    reference = minimize(
        lambda u: u @ (np.log(u) - o),
        np.full(18, 1 / 3),
        bounds=[(1e-9, 1)] * 18,
        constraints=[
            {"type": "eq", "fun": lambda u: u.reshape(3, 6).sum(0) - 1},
            {"type": "ineq", "fun": lambda u: u.reshape(3, 6).mean(1) - bounds[:, 0]},
            {"type": "ineq", "fun": lambda u: bounds[:, 1] - u.reshape(3, 6).mean(1)},
        ],
        tol=1e-13,
    )
    np.testing.assert_allclose(STD(0)(logits, volumes=bounds[None]).ravel(), reference.x, atol=1e-5)


def test_bounds_that_hold_already_change_nothing():
    logits = torch.randn(2, 3, 10, 10)
    loose = STD()(logits, volumes=[[[0, 1], [NAN, 0.99], [1e-4, NAN]]])
    torch.testing.assert_close(loose, STD()(logits))


@pytest.mark.parametrize("volume", [0.0, 1.0])
def test_a_class_may_be_empty_or_everything(volume):
    logits = (50 * torch.randn(1, 1, 8, 8)).requires_grad_()
    arguments = (logits, None, None, [[volume]], [[[3, 3]]])
    assert (STD()(*arguments) == volume).all()
    assert (
        torch.autograd.grad(STD().log_probabilities(*arguments).sum(), logits)[0].isfinite().all()
    )


@pytest.mark.parametrize(
    ("volumes", "message"),
    [
        ([[0.5, 0.4, 0.3]], "more than the whole"),
        ([[0.7, 0.7, NAN]], "more than the whole"),
        ([[0.2, 0.2, 0.2]], "to no class"),
        ([[-0.1, NAN, NAN]], "between 0 and 1"),
        ([[30, 20, 50]], "between 0 and 1"),
        ([[[0.5, 0.4], [0, 1], [0, 1]]], "above its upper"),
        ([0.2, 0.3, 0.5], "must have the shape"),
    ],
)
def test_impossible_volumes_are_refused(volumes, message):
    with pytest.raises(ValueError, match=message):
        STD()(torch.zeros(1, 3, 4, 4), volumes=volumes)


def test_log_probabilities_have_their_gradient_beside_an_empty_class():
    logits = torch.randn(1, 3, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: STD(steps=2).log_probabilities(x, volumes=[[0.6, 0, 0.4]]), logits, fast_mode=True
    )
