import torch

from meshconv.priors import STD, edge_weights


def test_weights_dip_at_a_step_whatever_the_contrast(domain):
    x = domain.coordinates[:, :1] - domain.mean(domain.coordinates)[0, 0]
    spacing = domain.parts[0].spacing
    image = (x > 0).float().where(domain.inside, torch.nan)
    edges = edge_weights(image, domain)
    assert edges[domain.inside & (x.abs() < 0.6 * spacing)].mean() < 0.3
    assert edges[domain.inside & (x.abs() > 4 * spacing)].min() > 0.9
    torch.testing.assert_close(edge_weights(255 * image + 40, domain), edges, atol=1e-3, rtol=0)
    assert edge_weights(0 * image + 7.3, domain)[domain.inside].min() > 0.99


def test_edges_protect_a_thin_line():
    image = torch.zeros(1, 1, 40, 40)
    image[..., 19:21] = 1
    logits, line = 2 * image - 1, image > 0
    assert STD(4)(logits)[line].max() < 0.5 < STD(4)(logits, edges=edge_weights(image))[line].min()
