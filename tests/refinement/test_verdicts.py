import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from refinement.meshes import box, cloud, saddle
from refinement.operators import CASES, DISGUISED, ball_mean, ball_sum, nearest, ones
from torch_geometric.data import Data

import pygno
from pygno import refinement_study
from pygno.datasets import airfoil_mesh
from pygno.nn import GNOConv

ONE_OF_EACH = ["mollified", "sum", "ball mean", "knn"]
DOMAINS = {
    "graded line": (lambda: box("line", 20, grading=2), 0.2),
    "graded quads": (lambda: box("quad", 6, grading=2), 0.35),
    "surface": (lambda: saddle(6), 0.3),
    "tetra": (lambda: box("tetra", 2, jitter=0.3), 0.5),
    "hexahedra": (lambda: box("hexahedron", 3, jitter=0.3), 0.4),
    "wedges": (lambda: box("wedge", 2, jitter=0.3), 0.5),
    "pyramids": (lambda: box("pyramid", 2, jitter=0.3), 0.5),
    "bare cloud": (lambda: Data(pos=cloud(50, 2).pos), 0.3),
    "only face": (lambda: Data(pos=saddle(6).pos, face=saddle(6).face), 0.3),
}


def check(name, data, radius, **options):
    make, verdict = CASES[name]
    torch.manual_seed(options.get("seed", 0))
    report = refinement_study(make(data.pos.size(1), radius), data, **options)
    assert report.verdict == verdict, report
    return report


@pytest.mark.parametrize("name", CASES)
def test_each_operator_gets_its_verdict(name):
    check(name, box("triangle", 5, jitter=0.4), 0.3)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("domain", DOMAINS)
def test_verdicts_hold_on_every_kind_of_domain(domain, name):
    make, radius = DOMAINS[domain]
    check(name, make(), radius)


@settings(max_examples=25)
@given(st.sampled_from(list(CASES)), st.integers(0, 9999), st.integers(-3, 3), st.floats(-50, 50))
def test_verdicts_hold_for_any_seed_units_and_offset(name, seed, power, offset):
    unit = box("line", 16, jitter=0.5, seed=seed, dtype=torch.float64)
    data = pygno.from_cells(((unit.pos + offset) * 10.0**power).float(), unit.cells())
    check(name, data, 0.3 * 10.0**power, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_mollified_layer_is_of_second_order(seed):
    report = check("mollified", box("triangle", 12, jitter=0.4, seed=seed), 0.3, seed=seed)
    assert report.order == pytest.approx(2, abs=0.2)


def test_order_and_error_of_the_trapezoidal_rule():
    # With 8 cells it gives 1/3 + 1/384 for the integral of x² over [0, 1].
    report = refinement_study(
        lambda d: (d.quad_weight @ d.pos**2).expand_as(d.x), box("line", 8, dtype=torch.float64)
    )
    assert report.order == pytest.approx(2, abs=1e-6)
    assert report.error == pytest.approx(3 / 384, rel=1e-3)


def test_reach_is_the_radius_for_a_ball_and_halves_for_neighbours():
    data = box("line", 64)
    assert check("ball integral", data, 0.2).levels[-1].reach == pytest.approx(0.2, abs=1 / 512)
    three = refinement_study(lambda d: d.x[nearest(d, 3)].mean(1), data)
    assert [level.reach for level in three.levels] == [1 / 64, 1 / 128, 1 / 256, 1 / 512]


def test_a_periodic_layer_converges():
    layer = GNOConv(1, 2, 2, 0.3, mollifier="quartic", period=1.0)
    assert refinement_study(layer, box("quad", 8)).verdict == "converges"


def test_map_coordinates_converge_under_a_float32_layer():
    unit = box("triangle", 8, jitter=0.3, dtype=torch.float64)
    data = pygno.from_cells(100 * unit.pos + 5e6, unit.cells())
    assert check("mollified", data, 30).order == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_strongly_graded_mesh_beyond_the_budget(name):
    report = check(name, airfoil_mesh(), 0.5, max_nodes=4000)
    assert report.levels[-1].nodes <= 4000
    assert report.levels[0].nodes < report.num_nodes


def test_the_balls_of_a_large_mesh_give_the_error_of_the_whole():
    data = box("triangle", 60, jitter=0.3)
    whole = check("mollified", data, 0.04)
    part = check("mollified", data, 0.04, max_nodes=60_000)
    assert part.levels[0].nodes < whole.levels[0].nodes / 2
    assert part.error == pytest.approx(whole.error, rel=0.5)


@pytest.mark.parametrize("radius", [1e-3, 0.01, 0.03, 0.05])
@pytest.mark.parametrize("name", ["mollified", "ball integral", "skip", "ball mean"])
def test_a_radius_below_the_cells_is_not_taken_for_a_pointwise_map(name, radius):
    report = refinement_study(CASES[name][0](2, radius), box("triangle", 5, jitter=0.2))
    assert report.verdict == "inconclusive"
    assert "too small for this mesh" in report.reason


def capped(d):
    """The first 8 neighbours by number, as a search with a cap returns them."""
    near = torch.cdist(d.pos, d.pos) <= 0.3
    return (near & (near.cumsum(1) <= 8)).float() @ d.x


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        (lambda d: d.x * math.nan, "NaN"),
        (lambda d: torch.randn_like(d.x), "random"),
        (lambda d: d.x + 0.01 * torch.randn_like(d.x), "random"),
        (lambda d: torch.arange(len(d.x)) % 5, "order of the nodes"),
        (capped, "cap"),
        (lambda d: ball_sum(d, 0.3, d.quad_weight**2), "towards zero"),
        (lambda d: d.x.bfloat16(), "Rounding"),
    ],
)
def test_what_cannot_be_judged_is_inconclusive(operator, words):
    report = refinement_study(operator, box("line", 30))
    assert (report.verdict, report.order, report.error) == ("inconclusive", None, None)
    assert words in report.reason


def test_overflow_under_refinement_diverges():
    report = refinement_study(lambda d: ball_sum(d, 0.3, ones(d))[:, 1].exp(), box("line", 30))
    assert report.verdict == "diverges"


@pytest.mark.parametrize("value", [0.0, 2.5])
def test_a_constant_converges_with_no_order(value):
    report = refinement_study(lambda d: torch.full_like(d.x, value), box("quad", 3))
    assert (report.verdict, report.order, report.error) == ("converges", None, 0)


@pytest.mark.parametrize("weight", [0.1, 0.02])
def test_an_unweighted_term_fainter_than_the_quadrature_error_is_found(weight):
    def operator(d):
        return ball_mean(d, 0.3, d.quad_weight) + weight * d.x.mean(0)

    assert refinement_study(operator, box("triangle", 5, jitter=0.3)).verdict == "density-dependent"


def test_an_operator_that_needs_cells_converges():
    def midpoint_rule(d):
        a, b = d.cells()["line"].T
        return ((d.pos[b] - d.pos[a]).abs() * (d.x[a] + d.x[b])).sum(0).expand_as(d.x)

    assert refinement_study(midpoint_rule, box("line", 8)).order == pytest.approx(2, abs=0.1)


def saturated(d):
    return ball_sum(Data(x=d.x**2 + 0.1, pos=d.pos), 0.3, ones(d))[:, :1].tanh()


@pytest.mark.parametrize(
    "operator",
    [
        lambda d: d.x + saturated(d),
        lambda d: ball_mean(d, 0.3, d.quad_weight) + saturated(d),
        lambda d: d.x + d.x.sum(0).tanh(),
    ],
)
def test_an_unweighted_sum_cannot_hide_behind_saturation(operator):
    report = refinement_study(operator, box("triangle", 6, jitter=0.3))
    assert report.verdict in ("density-dependent", "inconclusive")
    assert "quad_weight" in report.reason


@pytest.mark.parametrize("levels", [2, 3])
@pytest.mark.parametrize("name", DISGUISED)
def test_a_disguised_fault_never_converges(name, levels):
    for seed in range(4):
        torch.manual_seed(seed)
        data = box("triangle", 3, jitter=0.3, seed=seed)
        report = refinement_study(DISGUISED[name](2, 0.4), data, levels=levels, seed=seed)
        assert report.verdict != "converges", report


def test_a_rectified_integral_is_not_taken_for_a_saturated_sum():
    for seed in range(40):
        report = refinement_study(CASES["rectified"][0](1, 0.3), box("line", 16), seed=seed)
        assert "quad_weight" not in report.reason


def test_a_bounded_maximum_never_diverges():
    data = box("triangle", 8, jitter=0.3)
    reports = [refinement_study(lambda d: d.x + d.x.amax(0), data, seed=s) for s in range(20)]
    assert {report.verdict for report in reports} <= {"converges", "inconclusive"}


def test_a_known_radius_is_never_too_small_to_notice():
    data, layer = box("quad", 4), GNOConv(1, 1, 2, 1e-7)
    wrapped = pygno.radius_study(lambda r: CASES["skip"][0](2, r), data, [1e-7]).studies[1e-7]
    for report in (refinement_study(layer, data), wrapped):
        assert (report.verdict, report.error) == ("inconclusive", None)
        assert "too small for this mesh" in report.reason


def test_ties_on_a_sharp_edge_suggest_a_mollifier():
    torch.manual_seed(0)
    layer = GNOConv(2, 2, 2, 0.25, hidden=(16, 16), normalize=False)
    report = refinement_study(layer, box("quad", 16))
    assert report.verdict == "inconclusive"
    assert all(remedy in report.reason for remedy in ("mollifier", "levels"))


def test_one_cell_is_enough():
    check("global mean", box("quad", 1), None)
    check("domain integral", box("quad", 1), None)
