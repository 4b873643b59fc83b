import io
import math

import numpy as np
import pytest
import torch
from truth import lopsided_plane, lopsided_sphere, untrained

import geodiff as gd
from geodiff.data.distributions import KernelMixture


def peak_of(figure):
    figure.savefig(io.BytesIO())
    image = figure.axes[0].images[0]
    values, (left, right, bottom, top) = image.get_array(), image.get_extent()
    row, column = np.unravel_index(values.argmax(), values.shape)
    across, up = (column + 0.5) / values.shape[1], (row + 0.5) / values.shape[0]
    return left + across * (right - left), bottom + up * (top - bottom)


@pytest.mark.learning
def test_densities_peak_where_they_should(sphere_model, torus_model):
    figure = gd.plot.density(sphere_model, data=lopsided_sphere().sample(50, seed=0), pixels=3000)
    assert peak_of(figure) == pytest.approx((11.3, 16.4), abs=6)
    assert np.abs(peak_of(gd.plot.density(torus_model, pixels=1000))).min() > 160
    assert peak_of(gd.plot.density(lopsided_plane())) == pytest.approx((0, 0), abs=0.1)


def test_a_map_zooms_in_across_the_date_line_and_a_globe_faces_the_data():
    law = KernelMixture(gd.Sphere(2), [-math.sqrt(0.75), 0, -0.5], 0.01)
    figure = gd.plot.density(law, pixels=2000)
    assert np.ptp(figure.axes[0].get_xlim()) < 10
    assert np.abs(peak_of(figure)) == pytest.approx((180, 30), abs=0.2)
    assert peak_of(gd.plot.density(law, view="globe", pixels=2000)) == pytest.approx(
        (0, 0), abs=0.05
    )


def test_samples_stand_at_their_longitude_and_latitude():
    figure = gd.plot.samples([[0, 1, 0], [0.5, -0.5, -math.sqrt(0.5)]], gd.Sphere(2))
    assert np.allclose(
        figure.axes[0].collections[0].get_offsets(), [[90, 0], [-45, -45]], atol=1e-4
    )


def test_ramachandran_takes_the_named_angles():
    points = torch.tensor([[0.0, 91, -59]]).deg2rad().repeat(5, 1)
    counts = gd.plot.ramachandran(points, angles=(2, 1)).axes[0].collections[0].get_array()
    assert np.unravel_index(counts.argmax(), counts.shape) == ((91 + 180) // 4, (180 - 59) // 4)


def test_score_arrows_point_at_the_data():
    model = untrained(gd.Euclidean(2))  # a standard normal
    arrows = gd.plot.score_field(model, 0.5).axes[0].collections[1]
    place, heading = arrows.get_offsets(), np.stack([arrows.U, arrows.V], 1)
    cosine = (place * heading).sum(1) / np.hypot(*place.T) / np.hypot(*heading.T)
    assert np.allclose(cosine, -1, atol=1e-3)


def test_training_curve_shows_the_history(sphere_run):
    history = sphere_run[1]
    training, held_out, _ = gd.plot.training_curve(history).axes[0].lines
    assert list(training.get_ydata()) == history.train_loss
    assert list(held_out.get_ydata()) == history.validation_loss


def test_a_domain_that_cannot_be_drawn():
    with pytest.raises(ValueError, match="ramachandran"):
        gd.plot.density(untrained(gd.Torus(3)))
