import pickle

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from meshconv.domains import ConformalDisk, Grid, Mesh, cross_entropy
from meshconv.priors import STD

VOLUMES = torch.tensor([[0.5, 0.3, 0.2], [0.7, 0.05, 0.25]])


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
def test_an_image_follows_the_equations(symmetric, dtype, tolerance):
    logits, edges = torch.randn(1, 3, 20, 23, dtype=dtype), torch.rand(1, 1, 20, 23, dtype=dtype)
    o, e = logits[0].double().numpy(), edges[0].double().numpy()
    a, b = (np.sqrt(e), np.sqrt(e)) if symmetric else (e, 1)

    def k(x):
        return gaussian_filter(x, (0, 1.7, 1.7), mode="constant", truncate=9)

    def softmax(x):
        return np.exp(x / 0.8) / np.exp(x / 0.8).sum(0)

    u = softmax(o)
    for _ in range(6):
        u = softmax(o - 1.3 * (a * k(b * (1 - u)) - b * k(a * u)))
    energy = (-o * u + 0.8 * u * np.log(u) + 1.3 * a * u * k(b * (1 - u))).sum()

    prior = STD(1.3, 1.7, 0.8, 6, symmetric_edges=symmetric)
    result = prior(logits, edges=edges)
    np.testing.assert_allclose(result[0], u, atol=tolerance)
    assert prior.energy(result, logits, edges=edges).item() == pytest.approx(energy, rel=tolerance)


def test_no_strength_is_the_softmax_or_sigmoid(domain, scenes):
    logits = scenes.noise(domain)
    torch.testing.assert_close(STD(0)(logits, domain), logits.softmax(1) * domain.inside)
    single = logits[:, :1]
    torch.testing.assert_close(STD(0)(single, domain), single.sigmoid() * domain.inside)
    torch.testing.assert_close(STD(0).log_probabilities(single, domain), single * domain.inside)


def test_one_channel_is_the_second_of_two():
    logits, centre = torch.randn(2, 1, 12, 12), torch.tensor([[[4.0, 5.0]]])
    pair = torch.cat([0 * logits, logits], 1)
    both = STD()(pair, volumes=[[0.7, 0.3]], centers=torch.cat([centre * torch.nan, centre], 1))
    one = STD()(logits, volumes=[[0.3]], centers=centre)
    torch.testing.assert_close(one, both[:, 1:])
    torch.testing.assert_close(STD().energy(one, logits), STD().energy(both, pair))


def test_defaults_clean_noise_and_keep_a_small_object():
    truth = torch.zeros(20, 1, 48, 48, dtype=torch.bool)
    truth[..., 5:25, 8:30] = truth[..., 36:40, 36:40] = True
    logits = 4 * truth - 2 + 1.3 * torch.randn(truth.shape)
    found = STD()(logits) > 0.5
    assert (found != truth).sum() < 0.2 * ((logits > 0) != truth).sum()
    assert found[..., 36:40, 36:40].float().mean() > 0.7


def test_outside_values_are_never_read(domain, scenes):
    logits, edges = scenes.noise(domain), scenes.noise(domain, 1).abs()
    options = {"volumes": VOLUMES, "centers": scenes.sites(domain)}
    spoilt = logits.where(domain.inside, torch.nan).requires_grad_()
    u = STD()(spoilt, domain, edges.where(domain.inside, torch.nan), **options)
    assert torch.equal(u, STD()(logits, domain, edges, **options))
    torch.testing.assert_close(u.sum(1, keepdim=True), domain.inside.float().expand_as(u[:, :1]))
    u.square().sum().backward()
    assert torch.equal(spoilt.grad, spoilt.grad.nan_to_num() * domain.inside)


def test_a_sample_alone_equals_it_in_a_batch(domain, scenes):
    logits, centres, volumes = 2 * scenes.noise(domain), scenes.sites(domain), VOLUMES.clone()
    centres[0, 2], volumes[1, :2] = torch.nan, torch.nan
    together = STD()(logits, domain, volumes=volumes, centers=centres)
    for i in range(2):
        own = domain[i % domain.batch]
        window = (slice(i, i + 1), slice(None), *map(slice, own.shape))
        alone = STD()(logits[window], own, volumes=volumes[[i]], centers=centres[[i]])
        torch.testing.assert_close(alone, together[window], atol=2e-4, rtol=0)


def test_grid_graded_mesh_and_disk_converge_to_one_answer():
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    outline = np.stack([1.2 * np.cos(angles), np.sin(angles)], axis=1)
    probes = np.random.default_rng(0).uniform(-0.6, 0.6, (300, 2))

    def answers(domain):
        x, y = domain.coordinates.unbind(1)
        logits = (2 * (4 * x).sin() * (3 * y + 1).cos() + 1 - 3 * x.hypot(y))[:, None]
        prior = STD(1.0, 0.15)
        constrained = prior(logits, domain, volumes=[[0.3]], centers=[[[0.2, -0.1]]])
        return domain.sample(torch.cat([prior(logits, domain), constrained], 1), probes)[0]

    def differences(h):
        mesh = Mesh.from_outline(outline, h)
        radii = np.linalg.norm(mesh.points / [1.2, 1], axis=1, keepdims=True)
        graded = Mesh(mesh.points * (0.6 + 0.4 * radii), mesh.cells, h)
        others = graded, ConformalDisk.from_outline(outline, spacing=h)
        grid = answers(Grid.from_outline(outline, h))
        return torch.stack([(answers(other) - grid).abs().mean(1) for other in others])

    coarse, fine = differences(0.08), differences(0.02)
    assert fine.max() < 0.01
    assert (fine < 0.5 * coarse).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("method", ["exact", "paper"])
def test_half_precision_and_autocast_stay_finite(domain, scenes, dtype, method):
    logits = (100 * scenes.noise(domain)).to(dtype).requires_grad_()
    prior = STD(temperature=0.05, steps=2, learnable=True, method=method)
    with torch.autocast("cpu", dtype):
        arguments = (logits, domain, None, VOLUMES.to(dtype), scenes.sites(domain))
        u, logs = prior(*arguments), prior.log_probabilities(*arguments)
    (u.float().square().mean() + logs.float().mean()).backward()
    assert u.dtype == logs.dtype == dtype
    for x in (u, logs, logits.grad, *(p.grad for p in prior.parameters())):
        assert x.isfinite().all()


def test_log_probabilities_survive_underflow():
    logits = (300 * torch.randn(1, 3, 8, 8)).requires_grad_()
    torch.testing.assert_close(STD(0).log_probabilities(logits), logits.log_softmax(1))
    logs = STD().log_probabilities(logits, volumes=VOLUMES[:1])
    torch.testing.assert_close(logs.exp(), STD()(logits, volumes=VOLUMES[:1]))
    lowest = logs.argmin()
    assert torch.autograd.grad(logs.flatten()[lowest], logits)[0].flatten()[lowest] > 0.5


def test_a_ruled_out_class_stays_out():
    logits = torch.randn(1, 3, 9, 9)
    logits[:, 1, 6:] = -torch.inf
    u = STD()(logits, volumes=VOLUMES[:1], centers=[[[np.nan] * 2, [4, 2], [np.nan] * 2]])
    assert u.isfinite().all()
    assert u[:, 1, 6:].max() < 1e-3


def test_training_moves_the_settings_and_keeps_them_valid():
    grid, truth = Grid(np.ones((16, 16))), torch.zeros(1, 16, 16, dtype=torch.long)
    truth[:, 4:12, 5:] = 1
    logits = torch.stack([1 - truth, truth], 1) + torch.randn(1, 2, 16, 16)
    prior = STD(0.2, learnable=True, classes=2)
    with torch.inference_mode():
        before = cross_entropy(prior.log_probabilities(logits), truth, grid)
    optimiser = torch.optim.Adam(prior.parameters(), 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        loss = cross_entropy(prior.log_probabilities(logits), truth, grid)
        loss.backward()
        optimiser.step()
    assert loss < 0.6 * before
    assert [p.numel() for p in prior.parameters()] == [2, 2, 1]
    assert torch.equal(pickle.loads(pickle.dumps(prior))(logits), prior(logits))
    for extreme in (-1e9, 1e9):
        for parameter in prior.parameters():
            parameter.data.fill_(extreme)
        assert min(prior.strength().min(), prior.length().min(), prior.temperature()) > 0
        assert prior(logits).isfinite().all()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"strength": -1}, {}, "strength must be zero or positive"),
        ({"strength": 0, "learnable": True}, {}, "learnt strength must be positive"),
        ({"length": [1, 2]}, {}, "each of 2 classes"),
        ({"temperature": [1, 2, 3]}, {}, "3 values of the temperature"),
        ({"learnable": "sigma"}, {}, "can be learnt"),
        ({"steps": -1}, {}, "steps"),
        ({"method": "fast"}, {}, "'exact' or 'paper'"),
        ({}, {"edges": -torch.ones(1, 1, 4, 4)}, "not negative"),
        ({}, {"edges": torch.ones(1, 1, 4, 5)}, "edges must be a field"),
        ({}, {"centers": torch.ones(1, 2, 2)}, "2 classes"),
        ({}, {"centers": torch.ones(1, 3, 3)}, "centers must have the shape"),
        ({}, {"domain": Grid(np.ones((5, 5)))}, "must have the shape"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        STD(**options)(torch.zeros(1, 3, 4, 4), **arguments)
