import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import i0

from pygno import from_cells, from_points
from pygno.cells.elements import ELEMENTS
from pygno.quadrature import boundary_weights, cell_centers, sphere_grid, tensor_grid
from pygno.quadrature.orders import ORDERS

DOUBLE = {"dtype": torch.float64}
# The integrals of exp(x + y) over the unit square, its boundary and the unit sphere.
SQUARE, OUTLINE = (math.e - 1) ** 2, 2 * (math.e**2 - 1)
SPHERE = 4 * math.pi * math.sinh(2**0.5) / 2**0.5


def integral(pos, weight):
    return float(weight @ (pos[:, 0] + pos[:, 1]).exp())


def of(data):
    return integral(data.pos, data.quad_weight)


def graded(n):
    pos = tensor_grid([n + 1] * 2, **DOUBLE).pos
    return (pos + pos**2) / 2


def mesh(kind, n):
    element = ELEMENTS[kind]
    p, lattice = element.order, element.lattice
    tiles = [lattice, p - lattice] if element.shape == "triangle" else [lattice]
    nodes = p * np.indices([n, n]).reshape(2, -1).T[:, None, None] + np.array(tiles)
    return from_cells(graded(p * n), {kind: (nodes @ [p * n + 1, 1]).reshape(-1, len(lattice))})


def random_error(n, **options):
    clouds = torch.rand(60 if "measure" in options else 6, 16 * n * n, 2, **DOUBLE)
    errors = [of(from_points(pos, "monte_carlo", **options)) - SQUARE for pos in clouds]
    return np.sqrt(np.mean(np.square(errors)))


def periodic_error(n):
    grid = tensor_grid([n], (0, 2 * math.pi), "periodic", **DOUBLE)
    return float(grid.quad_weight @ grid.pos[:, 0].sin().exp()) - 2 * math.pi * i0(1)


ERRORS = {
    "cells": lambda n: of(mesh("triangle", n)) - SQUARE,
    "quadratic_simplices": lambda n: of(mesh("triangle6", n)) - SQUARE,
    "quadratic_boxes": lambda n: of(mesh("quad9", n)) - SQUARE,
    "boundary": lambda n: integral(graded(n), boundary_weights(mesh("quad", n))) - OUTLINE,
    "cell_centers": lambda n: integral(*cell_centers(mesh("quad", n))) - SQUARE,
    "delaunay": lambda n: of(from_points(graded(n) @ SHEAR)) - SHEARED,
    "voronoi": lambda n: of(from_points(graded(n), "voronoi")) - SQUARE,
    "surface": lambda n: (
        of(from_points(sphere_grid([2 * n, 4 * n], **DOUBLE).pos, "surface")) - SPHERE
    ),
    "monte_carlo": lambda n: random_error(n, measure=1),
    "estimated_density": lambda n: random_error(n, density="estimate"),
    "trapezoid": lambda n: of(tensor_grid([n + 1] * 2, **DOUBLE)) - SQUARE,
    "midpoint": lambda n: of(tensor_grid([n, n], rule="midpoint", **DOUBLE)) - SQUARE,
    "gauss": lambda n: of(tensor_grid([n, n], rule="gauss", **DOUBLE)) - SQUARE,
    "periodic": periodic_error,
    "sphere": lambda n: of(sphere_grid([n, 2 * n], **DOUBLE)) - SPHERE,
}
# A slight shear settles the diagonals of a grid's Delaunay triangles.
SHEAR = torch.tensor([[1, 0.001], [0, 1]], **DOUBLE)
SHEARED = (math.e**1.001 - 1) / 1.001 * (math.e - 1)


@pytest.mark.parametrize("rule", ORDERS)
def test_rule_has_the_order_that_it_declares(rule):
    error = ERRORS[rule]
    if ORDERS[rule] == math.inf:
        assert abs(error(16)) < 1e-13 < abs(error(4))
    else:
        order = math.log2(abs(error(8) / error(32))) / 2
        assert order == pytest.approx(ORDERS[rule], abs=0.2 if ORDERS[rule] == 1 else 0.1)


def test_each_axis_of_a_grid_has_its_own_rule_and_bounds():
    grid = tensor_grid([3, 2], [(0, 4), (1, 2)], ["trapezoid", "periodic"])
    assert grid.pos.tolist() == [[x, y] for x in (0, 2, 4) for y in (1, 1.5)]
    assert grid.quad_weight.tolist() == [0.5, 0.5, 1, 1, 0.5, 0.5]


@pytest.mark.parametrize(("rule", "degree"), [("gauss", 12), ("equiangular", 6), ("midpoint", 6)])
def test_sphere_is_exact_up_to_its_degree(rule, degree):
    grid = sphere_grid([7, 14], 2, rule, **DOUBLE)
    along = grid.pos @ torch.tensor([2, 3, 6], **DOUBLE) / 14
    assert grid.quad_weight.min() > 0
    assert_allclose(grid.quad_weight @ along**degree, 16 * math.pi / (degree + 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tensor_grid(4), "shape"),
        (lambda: tensor_grid([4, 0]), "shape"),
        (lambda: tensor_grid([1]), "at least 2"),
        (lambda: tensor_grid([4], (1, 0)), "bounds"),
        (lambda: tensor_grid([4], rule="simpson"), "simpson"),
        (lambda: sphere_grid([4]), "latitudes"),
        (lambda: sphere_grid([4, 8], -1), "radius"),
    ],
)
def test_bad_grids_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
