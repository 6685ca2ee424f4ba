import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import meshconv as mc
from tests import examples
from tests.examples import EXAMPLES, STACKS, random_field, with_nan_outside

each_domain = pytest.mark.parametrize("name", [*EXAMPLES, *STACKS])


def weighted_mean(values, domain):
    weights = domain.weights[:, 0]
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1)


@each_domain
def test_cross_entropy_is_torchs_under_the_weights(name):
    domain = examples.domain(name)
    logits = random_field(domain, 3)
    for target in (random_field(domain, 3).argmax(1), random_field(domain, 3).softmax(1)):
        expected = weighted_mean(functional.cross_entropy(logits, target, reduction="none"), domain)
        assert_close(mc.cross_entropy(logits, target, domain), expected.mean())


def test_one_channel_means_a_sigmoid():
    domain = examples.domain("graded mesh")
    logits, target = random_field(domain, 1), random_field(domain, 1).sigmoid()
    losses = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    expected = weighted_mean(losses[:, 0], domain)
    assert_close(mc.cross_entropy(logits, target, domain, "none"), expected)


@each_domain
@pytest.mark.parametrize("loss", [mc.cross_entropy, mc.relative_l2])
def test_nan_outside_reaches_neither_loss_nor_gradient(name, loss):
    domain = examples.domain(name)
    x, target = random_field(domain), random_field(domain).softmax(1)
    results = []
    for hide in (lambda x, domain: x.clone(), with_nan_outside):
        prediction = hide(x, domain).requires_grad_()
        value = loss(prediction, hide(target, domain), domain)
        results.append((value, *torch.autograd.grad(value, prediction)))
    assert_close(*results)


@pytest.mark.parametrize("name", ["grid", "disk of polygon", "graded mesh"])
def test_scores_measure_area_and_not_sites(name):
    domain = examples.domain(name, 2)
    x = domain.coordinates[:, :1]
    guess, truth = (x > 0.5).long()[:, 0], (x > 0).long()[:, 0]
    # The notch lies at x < 0, so each half of the right side has the area 0.9.
    rest = examples.NOTCHED.area - 1.8
    expected = (0.5 + rest / (rest + 0.9)) / 2
    assert mc.iou(guess, truth, domain).item() == pytest.approx(expected, abs=0.02)
    error = mc.relative_l2(guess[:, None].double(), truth[:, None].double(), domain)
    assert error.item() == pytest.approx(math.sqrt(0.5), abs=0.02)


def test_iou_takes_scores_or_labels_and_skips_absent_classes():
    grid = mc.Grid(torch.ones(1, 4))
    guess, truth = torch.tensor([[[0, 0, 3, 3]]]), torch.tensor([[[0, 3, 3, 3]]])
    scores = functional.one_hot(guess).movedim(-1, 1).float()
    assert mc.iou(guess, truth, grid) == mc.iou(scores, truth, grid) == pytest.approx(7 / 12)
    assert mc.iou(guess, truth, grid, classes=[3]) == pytest.approx(2 / 3)


def test_a_perfect_prediction_has_a_finite_gradient():
    domain = examples.domain("mesh")
    x = random_field(domain).requires_grad_()
    mc.relative_l2(x, x.detach(), domain).backward()
    assert not x.grad.any()


def test_targets_that_do_not_fit_are_refused():
    domain = examples.domain("mesh")
    logits = random_field(domain, 3)
    with pytest.raises(ValueError, match="class indices from 0 to 2"):
        mc.cross_entropy(logits, torch.full((2, *domain.shape), 3), domain)
    with pytest.raises(ValueError, match="channels"):
        mc.relative_l2(logits, logits[:, :2], domain)


def test_iou_takes_class_indices_in_a_floating_point_field():
    domain = examples.domain("graded mesh")
    scores = random_field(domain, 3)
    assert mc.iou(scores, scores.argmax(1, keepdim=True).float(), domain) == 1
