"""Models whose score is exact, each with draws from its law that owe nothing to a sampler."""

import math

import torch
from shapes import icosphere
from torch import nn
from truth import seeded

import geodiff as gd


class Exact(nn.Module):
    """Stands in for a network, given log_density(x, sigma) of the data plus noise."""

    def __init__(self, log_density):
        super().__init__()
        self.log_density, self.process = log_density, None

    def forward(self, x, sigma, condition=None):
        (process,) = self.process
        given = () if condition is None else (condition,)
        with torch.enable_grad():
            point = x if x.requires_grad else x.clone().requires_grad_()
            total = self.log_density(point, sigma, *given).sum()
            (slope,) = torch.autograd.grad(total, point, create_graph=x.requires_grad)
        scale = process.score_scale(sigma) * process.signal(sigma)
        return process.domain.raise_gradient(x, slope) / scale.view(-1, *[1] * (x.ndim - 1))


def exact_model(domain, log_density, **parts):
    model = gd.ScoreModel(domain, network=Exact(log_density), **parts)
    model.network.process = (model.sde,)
    return model


class Gaussian(nn.Module):
    """The exact network of N(0, covariance)."""

    def __init__(self, covariance):
        super().__init__()
        variances, axes = torch.linalg.eigh(covariance.double())
        self.register_buffer("variances", variances.float())
        self.register_buffer("axes", axes.float())

    def forward(self, x, sigma, condition=None):
        along = x.flatten(1) @ self.axes.to(x) / (self.variances + sigma[:, None] ** 2)
        return (-sigma[:, None] * along @ self.axes.T.to(x)).view_as(x)


class Uniform(nn.Module):
    def forward(self, x, sigma):
        return 0 * x


def _mixture(domain, centres, widths, weights, shifts=(0.0,)):
    centres, widths, weights = map(torch.tensor, (centres, widths, weights))

    def log_density(x, sigma):
        variance = (widths**2 + sigma[:, None] ** 2)[..., None]
        offsets = x[:, None] - centres
        each = torch.stack([-((offsets + shift) ** 2) / (2 * variance) for shift in shifts])
        return ((each.logsumexp(0) - variance.log() / 2).sum(2) + weights.log()).logsumexp(1)

    def draw(n):
        generator = seeded(1)
        chosen = torch.multinomial(weights, n, replacement=True, generator=generator)
        noise = torch.randn(n, centres.shape[1], generator=generator)
        return domain.project(centres[chosen] + widths[chosen, None] * noise)

    return log_density, draw


def _thinned(domain, density, most):
    def draw(n):
        x = domain.sample_uniform(math.ceil(1.2 * most * n), generator=seeded(1))
        return x[most * torch.rand(len(x), generator=seeded(2)) < density(x)][:n]

    return draw


def plane(**parts):
    domain = gd.Euclidean(2)
    modes = [[-1.0, -0.5], [1.0, 1.0], [0.8, -1.0]], [0.4, 0.3, 0.15], [0.7, 0.2, 0.1]
    log_density, draw = _mixture(domain, *modes)
    return exact_model(domain, log_density, **{"sde": gd.Brownian(3e-3, 20)} | parts), draw


def torus():
    domain, laps = gd.Torus(2), [2 * math.pi * lap for lap in range(-2, 3)]
    modes = [[3.0, -3.0], [0.5, 1.0], [1.0, -1.5]], [0.5, 0.4, 0.2], [0.7, 0.2, 0.1]
    log_density, draw = _mixture(domain, *modes, shifts=laps)
    return exact_model(domain, log_density, sde=gd.Brownian(3e-3)), draw


def _harmonic(domain, function, eigenvalue, most, **parts):
    """1 + an eigenfunction of the Laplacian, which noise only damps."""

    def log_density(x, sigma):
        return (function(x) * (-eigenvalue * sigma**2 / 2).exp()).log1p()

    draw = _thinned(domain, lambda x: 1 + function(x), most)
    return exact_model(domain, log_density, **{"sde": gd.Brownian(3e-3)} | parts), draw


def sphere(**parts):
    return _harmonic(gd.Sphere(2), lambda x: 0.9 * x[:, 2], 2, 1.9, **parts)


def rotations():
    return _harmonic(gd.Rotations(), lambda x: 0.9 * x[:, 2, 2], 2, 1.9)


def _uniform(domain):
    process = gd.RandomWalk(3e-3, 0.3, stop_early=False)
    model = gd.ScoreModel(domain, sde=process, network=Uniform())
    return model, lambda n: domain.sample_uniform(n, generator=seeded(1))


def region():
    return _uniform(gd.Annulus(0.4, 1))


def mesh():
    return _uniform(icosphere(1))


def reweighted(x, log_weights, features):
    """The mean and the standard deviation of each feature, and the effective sample size."""
    weights, values = log_weights.double().softmax(0), features(x).double()
    mean = weights @ values
    return mean, (weights @ (values - mean) ** 2).sqrt(), float(1 / weights.square().sum())


def smooth_images(length=4.0):
    """The covariance of 16 x 16 pixels whose correlation falls as exp(-distance / length)."""
    places = torch.cartesian_prod(*[torch.arange(16.0)] * 2)
    return (-torch.cdist(places, places) / length).exp().double()


def gaussian_posterior(covariance, matrix, measured, noise):
    """The mean and standard deviations of x ~ N(0, covariance), given matrix x + noise."""
    ridge = (noise**2 + 1e-12) * torch.eye(len(matrix))
    gain = torch.linalg.solve(matrix @ covariance @ matrix.T + ridge, matrix @ covariance).T
    variances = (covariance - gain @ matrix @ covariance).diagonal()
    return measured.double() @ gain.T, variances.clamp(min=0).sqrt()
