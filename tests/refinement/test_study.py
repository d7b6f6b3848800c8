import json

import numpy as np
import pytest
import torch
from refinement.meshes import box, cloud
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, Sequential

from pygno import from_points, radius_graph, radius_study, refinement_study
from pygno.nn import GNOConv


def mollified(radius, dim=2):
    return GNOConv(2, 2, dim, radius, hidden=(16,), mollifier="quartic")


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


class Meddler(torch.nn.Module):
    """Has state that training mode would change, and overwrites what it is given."""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout = torch.nn.BatchNorm1d(3), torch.nn.Dropout()
        self.seen = set()

    def forward(self, data):
        self.seen.add((data.x.dtype, data.pos.dtype, data.quad_weight.dtype))
        out = self.dropout(self.norm(data.x)) + data.pos + 0 * torch.rand(())
        data.pos.zero_(), data.x.zero_()
        return out


def test_the_study_leaves_no_trace():
    model, data = Meddler(), box("line", 8)
    model.dropout.eval()
    pos, state = data.pos.clone(), torch.get_rng_state()
    assert refinement_study(model, data, in_channels=3).verdict == "converges"
    assert (model.training, model.norm.training, model.dropout.training) == (True, True, False)
    assert model.norm.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(data.pos, pos)
    assert data.x is None


def test_the_mode_is_restored_after_an_error():
    model = Meddler()
    with pytest.raises(RuntimeError):
        refinement_study(model, box("line", 8), in_channels=2)
    assert model.training


@pytest.mark.parametrize("mesh_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_inputs_have_the_operators_dtype(dtype, mesh_dtype):
    model = Meddler().to(dtype)
    refinement_study(model, box("line", 8, dtype=mesh_dtype), in_channels=3)
    assert model.seen == {(dtype, dtype, dtype)}


def test_the_seed_alone_decides():
    layer, data = mollified(0.4), cloud(30, 2)
    first = refinement_study(layer, data)
    torch.manual_seed(1)
    assert refinement_study(layer, data) == first
    assert refinement_study(layer, data, seed=1) != first


def test_a_callable_never_gets_more_nodes_than_the_budget():
    sizes = []
    data = Data(pos=torch.rand(60_000, 2))
    refinement_study(lambda d: sizes.append(len(d.x)) or d.x, data, max_nodes=2000)
    assert 1000 < max(sizes) <= 2000


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"operator": lambda d: d.x.sum(0)}, ValueError, "one row per node"),
        ({"operator": lambda d: d.x.T}, ValueError, "one row per node"),
        ({"operator": lambda d: d.x @ d.x.T}, ValueError, "same number of channels"),
        ({"operator": lambda d: d}, TypeError, "must return a Tensor"),
        ({"operator": GNOConv}, TypeError, "operator must be"),
        ({"data": torch.rand(5, 2)}, TypeError, "Data with pos"),
        ({"data": Data(pos=torch.rand(30, 4))}, ValueError, "4 dimensions"),
        ({"data": Batch.from_data_list([box("quad", 2)] * 2)}, ValueError, "batch"),
        ({"levels": 1}, ValueError, "levels"),
        ({"levels": 40}, ValueError, "max_nodes"),
        ({"in_channels": 0}, ValueError, "in_channels"),
        ({"operator": mollified(0.5), "in_channels": 3}, ValueError, "layer takes 2"),
        ({"operator": lambda d: d.x @ torch.ones(3, 1)}, RuntimeError, "in_channels="),
        ({"operator": GCNConv(1, 1)}, TypeError, "lambda d: "),
        ({"data": Data(pos=torch.rand(9, 2), quad_weight=torch.ones(8))}, ValueError, "weight"),
        ({"data": Data(pos=torch.rand(9, 2), quad_weight=-torch.ones(9))}, ValueError, "weight"),
        ({"seed": 10**30}, ValueError, "seed"),
        ({"max_nodes": 20}, ValueError, "max_nodes"),
    ],
)
def test_bad_input_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        refinement_study(**{"operator": lambda d: d.x, "data": box("quad", 2)} | arguments)


def test_report_as_text_json_and_figure(tmp_path):
    report = refinement_study(mollified(0.4), box("quad", 4))
    assert str(report).startswith("GNOConv: converges\n")
    assert f"{33**2:,}" in str(report)
    loaded = strict(report.to_json())
    assert loaded == report.to_dict()
    assert (loaded["format"], loaded["version"]) == ("pygno.refinement_study", 1)
    assert [level["nodes"] for level in loaded["levels"]] == [5**2, 9**2, 17**2, 33**2]
    figure = report.plot(tmp_path / "study.png")
    assert list(figure.axes[0].lines[0].get_ydata())[1:] == [at.change for at in report.levels[1:]]
    assert [path.read_bytes()[1:4] for path in tmp_path.iterdir()] == [b"PNG"]


def test_a_report_of_nans_with_an_odd_name_still_prints_and_plots(tmp_path):
    def operator(data):
        return data.x / 0

    operator.__name__ = r"_$\frac{$"
    report = refinement_study(operator, box("line", 4))
    assert strict(report.to_json())["levels"][1]["change"] is None
    assert operator.__name__ in str(report)
    (text,) = report.plot(tmp_path / "study.svg").legends[0].get_texts()
    assert text.get_text().startswith(operator.__name__)


def test_a_failed_plot_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(figure, path, **options):
        path.write_text("half")
        raise OSError("disk full")

    report, path = refinement_study(lambda d: d.x, box("line", 4)), tmp_path / "study.png"
    path.write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(OSError, match="disk full"):
        report.plot(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_radius_study_finds_the_smallest_supported_radius():
    data, state = box("quad", 10), torch.get_rng_state()
    report = radius_study(mollified, data, [0.45, 0.02, 0.09, 0.25])
    assert torch.equal(torch.get_rng_state(), state)
    assert list(report.studies) == [0.02, 0.09, 0.25, 0.45]
    assert report.smallest_radius == 0.25
    assert all("too small for this mesh" in report.problems[r] for r in (0.02, 0.09))
    assert report.edges == {r: radius_graph(data.pos, r).size(1) for r in report.studies}
    assert f"is 0.25, which costs {report.edges[0.25]:,} edges" in " ".join(str(report).split())
    assert strict(report.to_json())["smallest_radius"] == 0.25

    tol = (report.studies[0.25].error * report.studies[0.45].error) ** 0.5
    assert radius_study(mollified, data, [0.25, 0.45], tol=tol).smallest_radius == 0.45
    assert radius_study(mollified, data, [0.25], tol=tol).smallest_radius is None


def test_numpy_integers_are_integers():
    options = {"levels": np.int64(2), "seed": np.int32(1), "in_channels": np.int64(2)}
    assert radius_study(mollified, box("quad", 4), np.array([0.5]), **options).to_json()


class Residual(GNOConv):
    def forward(self, x, pos, quad_weight, batch=None, edge_index=None):
        return x + super().forward(x, pos, quad_weight, batch, edge_index)


class Integral(torch.nn.Module):
    def forward(self, x, pos, quad_weight, batch=None, edge_index=None):
        return (quad_weight @ x).expand_as(x)


@pytest.mark.parametrize(
    "make",
    [
        Integral,
        lambda: Residual(2, 2, 1, 0.3, hidden=(8,), mollifier="quartic"),
        lambda: torch.compile(mollified(0.3, 1), backend="eager"),
        lambda: Sequential("x, p, w, batch", [(mollified(0.3, 1), "x, p, w, batch -> x")]),
    ],
)
def test_whatever_has_the_call_of_a_layer_is_studied(make):
    assert refinement_study(make(), box("line", 16), in_channels=2).verdict == "converges"


@pytest.mark.parametrize("cells", [8, 2000])
def test_the_error_is_that_of_the_given_weights(cells):
    data = box("line", cells, dtype=torch.float64)
    data.quad_weight = 1.5 * data.quad_weight
    report = refinement_study(lambda d: d.quad_weight.sum().expand_as(d.x), data)
    assert report.error == pytest.approx(0.5)
    assert "1.5 times the measure" in report.notes[-1]


def test_monte_carlo_weights_need_a_larger_radius():
    delaunay = cloud(1000, 2)
    monte_carlo = from_points(delaunay.pos, "monte_carlo", measure=1.0)
    good, bad = (radius_study(mollified, d, [0.2], levels=2) for d in (delaunay, monte_carlo))
    assert (good.smallest_radius, bad.smallest_radius) == (0.2, None)
    assert good.studies[0.2].notes == ()
    assert "quad_weight" in str(bad)
    assert "another domain" not in bad.studies[0.2].notes[-1]


def test_the_weights_of_a_surface_do_not_pass_for_those_of_its_hull():
    sphere = torch.nn.functional.normalize(cloud(60, 3).pos - 0.5)
    data = from_points(sphere, "monte_carlo", measure=4 * torch.pi)
    assert "another domain" in refinement_study(lambda d: d.x, data, levels=2).notes[-1]


@pytest.mark.parametrize("repeats", [0, 50])
def test_delaunay_weights_are_recognised_in_a_cut_or_repeated_cloud(repeats, monkeypatch):
    monkeypatch.setattr("pygno.refinement.domain._MAX_CLOUD", 1000)
    pos = cloud(100 if repeats else 3000, 2).pos
    report = refinement_study(lambda d: d.x, from_points(torch.cat([pos, pos[:repeats]])))
    assert not any("quad_weight" in note for note in report.notes)


def test_a_patch_narrower_than_the_ball_decides_nothing():
    def make(radius):
        layer = GNOConv(1, 2, 1, radius, hidden=(8,), mollifier="quartic")
        return lambda d: layer(d.x, d.pos, d.quad_weight)

    report = radius_study(make, box("line", 400), [0.001, 0.02, 0.3], max_nodes=400)
    assert (report.smallest_radius, report.undecided) == (0.02, (0.3,))
    assert "too small" in report.problems[0.001]
    assert "max_nodes" in report.problems[0.3]
    assert all(words in " ".join(str(report).split()) for words in ("unknown", "of 401 nodes"))


def test_radius_study_names_an_argument_of_the_wrong_kind():
    with pytest.raises(TypeError, match="radii must list"):
        radius_study(mollified, box("quad", 2), 0.2)
    with pytest.raises(TypeError, match="make_operator"):
        radius_study(mollified(0.2), box("quad", 2), [0.2])


@pytest.mark.parametrize("radii", [[], [0], [-1], [float("nan")], [float("inf")]])
def test_bad_radii_are_refused(radii):
    with pytest.raises(ValueError, match="radii"):
        radius_study(mollified, box("quad", 2), radii)
