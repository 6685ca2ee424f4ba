import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import functional_call

from meshconv.domains import Grid, Mesh, stack
from meshconv.priors import STD

VOLUMES = torch.tensor([[0.5, 0.3, 0.2], [0.7, 0.05, 0.25]], dtype=torch.float64)
BOUNDS = torch.tensor([[[0.0, 1.0], [0.4, 0.6], [0.05, 0.1]]], dtype=torch.float64)


@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    size=st.sampled_from([0.1, 3, 100]),
    strength=st.sampled_from([0.5, 2, 20]),
    spacings=st.sampled_from([0.7, 1.5, 10]),
    temperature=st.sampled_from([0.05, 1]),
    stripes=st.booleans(),
    edged=st.booleans(),
    volumes=st.sampled_from([VOLUMES, None, BOUNDS]),
    stars=st.sampled_from([2, 1, 0]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_energy_never_rises(
    domain,
    scenes,
    seed,
    size,
    strength,
    spacings,
    temperature,
    stripes,
    edged,
    volumes,
    stars,
    dtype,
):
    spacing, logits = domain.parts[0].spacing, size * scenes.noise(domain, 3, seed, dtype)
    if stripes:
        logits[:, 1] += (
            3 * size * (domain.coordinates[:, 0] * np.pi / spacing / (1 + seed % 4)).cos()
        )
    edges = scenes.noise(domain, 1, seed + 1).relu() if edged else None
    centres = scenes.sites(domain, seed=seed)
    centres[:, 1 + stars :] = torch.nan
    priors = [STD(strength, spacings * spacing, temperature, steps) for steps in range(5)]
    results = [p(logits, domain, edges, volumes, centres if stars else None) for p in priors]
    energies = torch.stack([priors[0].energy(u, logits, domain, edges) for u in results])
    scale = (size + strength + temperature) * domain.weights.sum() / domain.batch
    assert energies.diff(dim=0).max() <= (2e-6 if dtype == torch.float32 else 1e-11) * scale


def test_energy_falls_under_every_constraint(domain, scenes):
    logits, centres = 2 * scenes.noise(domain), scenes.sites(domain)
    results = [STD(steps=k)(logits, domain, None, VOLUMES, centres) for k in (0, 3, 10)]
    energies = torch.stack([STD().energy(u, logits, domain) for u in results])
    assert (energies.diff(dim=0) < 0).all()


SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
TINY = {
    "mask": lambda: Grid(np.tri(6, 7, 3), 0.15),
    "voxels": lambda: Grid(np.ones((3, 3, 4)), [0.3, 0.3, 0.4]),
    "meshes": lambda: stack([Mesh.from_outline(SQUARE, h) for h in (0.25, 0.3)]),
}


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("volumes", [None, VOLUMES, BOUNDS, VOLUMES.where(VOLUMES < 0.28, np.nan)])
@pytest.mark.parametrize("stars", [0, 1, 2])
def test_gradients_match_finite_differences(kind, volumes, stars, scenes):
    domain, prior = TINY[kind](), STD(1.0, steps=2, learnable=True, classes=3).double()
    centres = scenes.sites(domain)
    centres[:, 1 + stars :] = torch.nan
    names, values = zip(*prior.named_parameters(), strict=True)

    def function(logits, edges, shift, *values):
        given = None if volumes is None else volumes + shift
        arguments = (logits, domain, edges, given, centres if stars else None)
        return functional_call(prior, dict(zip(names, values, strict=True)), arguments)

    logits, edges = (scenes.noise(domain, n, n, torch.float64) for n in (3, 1))
    shift = torch.zeros(() if volumes is None else volumes.shape, dtype=torch.float64)
    inputs = [x.detach().requires_grad_() for x in (logits, edges.exp(), shift, *values)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("steps", [0, 1, 3, 4, 10])
def test_recomputing_iterates_gives_the_same_gradient(domain, scenes, steps):
    logits, edges = scenes.noise(domain).requires_grad_(), scenes.noise(domain, 1).abs()
    pull = scenes.noise(domain, seed=1)
    fixed, learnt = (
        torch.autograd.grad(prior(logits, domain, edges), logits, pull)[0]
        for prior in (STD(0.5, steps=steps), STD(0.5, steps=steps, learnable=True))
    )
    torch.testing.assert_close(fixed, learnt, atol=2e-5, rtol=1e-4)


def test_single_and_double_precision_agree_on_the_gradient(domain, scenes):
    logits, centres, pull = scenes.noise(domain), scenes.sites(domain), scenes.noise(domain, seed=1)
    gradients = []
    for x in (logits.requires_grad_(), logits.double()):
        u = STD(1.0, steps=3)(x, domain, None, VOLUMES, centres)
        gradients.append(torch.autograd.grad((u * pull).sum(), logits)[0])
    assert (gradients[0] - gradients[1]).norm() < 0.03 * gradients[1].norm()


def test_threads_change_nothing():
    logits = torch.randn(4, 3, 48, 48, requires_grad=True)
    centres, before, found = 47 * torch.rand(4, 3, 2, 2), torch.get_num_threads(), []
    centres[:, 0] = centres[1] = centres[2, 1, 0] = torch.nan
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            u = STD(steps=2)(logits, volumes=VOLUMES[:1], centers=centres)
            found.append((u, *torch.autograd.grad(u.square().sum(), logits)))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*found)


def test_the_plain_prior_has_second_derivatives():
    logits = torch.randn(1, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(STD(steps=4), logits, fast_mode=True)
