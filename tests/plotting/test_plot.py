"""Pictures are read back pixel by pixel, and compared with the field's closed form."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import colormaps, rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.proj3d import proj_transform
from refinement.meshes import box
from torch_geometric.data import Batch, Data
from transforms.samples import KINDS, block, polygon, unit_box

import pygno
from pygno import transforms as T
from pygno.plotting.pieces import Components, pieces_of

SCALE = colormaps["viridis"](np.arange(256))[:, :3]
WHITE, GREY = [1, 1, 1], [0.6, 0.6, 0.6]
PLANAR = [kind for kind in KINDS if unit_box(kind).pos.size(1) == 2]
SOLID = [kind for kind in KINDS if unit_box(kind).pos.size(1) == 3]
INSIDE = 0.03 + 0.94 * np.random.default_rng(0).random((40, 2))


def bare(**options):
    axes = Figure(figsize=(3, 2.4)).add_subplot(**options)
    axes.set_axis_off()
    return axes


def colors_at(axes, points):
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    points = np.asarray(points, dtype=float)
    if axes.name == "3d":
        points = np.column_stack(proj_transform(*points.T, axes.get_proj())[:2])
    x, y = axes.transData.transform(points).astype(int).T
    return np.asarray(canvas.buffer_rgba())[-1 - y, x, :3] / 255


def values_at(axes, points, low, high):
    """What a reader would look up in the colour bar. Only light may make the colour darker."""
    seen = colors_at(axes, points)[:, None]
    light = (seen * SCALE).sum(2) / (SCALE**2).sum(1)
    light = light.clip(0.75 if axes.name == "3d" else 1, 1)
    distance = np.linalg.norm(seen - light[..., None] * SCALE, axis=2)
    assert distance.min(1).max() < 0.03, "a colour is not on the scale"
    return low + (high - low) * distance.argmin(1) / 255


@pytest.mark.parametrize("kind", PLANAR)
def test_a_linear_field_has_its_value_inside_every_kind_of_cell(kind):
    pygno.plot(unit_box(kind), "u", ax=(axes := bare()))
    assert values_at(axes, INSIDE, 1, 2) == pytest.approx(1 + INSIDE[:, 0], abs=0.02)
    assert axes.figure.axes[1].get_ylim() == pytest.approx((1, 2))


def test_a_curved_cell_bulges_and_holds_a_quadratic():
    pos = torch.tensor([[0, 0], [1, 0], [0, 1], [0.5, 0], [0.5, 0.5], [0, 0.5]])
    mesh = pygno.from_cells(pos, {"triangle6": [range(6)]})
    pygno.plot(mesh, pos[:, 0] ** 2, ax=(axes := bare()))
    assert values_at(axes, [[0.25, 0.3]], 0, 1) == pytest.approx([1 / 16], abs=0.015)
    mesh.pos[3, 1] = -0.4  # The edge is y = -1.6 x (1 - x), and its chord at x = 1/4 has y = -0.2.
    pygno.plot(mesh, torch.ones(6), ax=(axes := bare()))
    inside, outside = colors_at(axes, [[0.25, -0.26], [0.25, -0.34]])
    np.testing.assert_allclose([inside, outside], [SCALE[128], WHITE], atol=0.02)


def test_cell_fields_go_to_their_own_cells_and_notches_stay_empty():
    pos = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [3, 0], [3, 1], [4, 0], [90, 90]]
    cells = {"line": [[0, 1]], "polygon": [[2, 3, 4, 5, 0, 1]], "triangle": [[6, 8, 7]]}
    cells["quad"] = [[1, 6, 7, 2], [6, 7, 2, 1]]
    mesh = pygno.from_cells(pos, cells, cell_fields={"size": [50, 1, 3, 2, 70]})
    for field in ("size", mesh.cell_fields()["size"].numpy()):
        pygno.plot(mesh, field, ax=(axes := bare()))
        found = values_at(axes, [[0.5, 1.5], [2.5, 0.5], [3.2, 0.2]], 1, 3)
        assert found == pytest.approx([1, 2, 3], abs=0.02)
        assert colors_at(axes, [[1.3, 1.3]]).tolist() == [WHITE]


@pytest.mark.parametrize("kind", SOLID)
def test_a_solid_is_drawn_as_its_boundary(kind):
    mesh = unit_box(kind)
    nodes = torch.ones(len(mesh.pos), dtype=torch.bool)
    corners, values = pieces_of(mesh, nodes, Components(mesh.u[:, None], False, ""))
    areas = torch.linalg.cross(*(corners[:, 1:] - corners[:, :1]).unbind(1)).norm(dim=1) / 2
    assert areas.sum() == pytest.approx(6)
    assert areas @ values.mean(1) == pytest.approx(9)


def test_the_near_faces_of_a_solid_hide_the_far_ones():
    mesh = block("hexahedron", 2)
    centres = pygno.quadrature.cell_centers(mesh)[0]
    seen, slope = np.array([[0.2, 0, 0.7], [1, 0.7, 0.2], [0.7, 0.7, 1]]), np.array([1.0, 2, 4])
    pygno.plot(mesh, centres.numpy() @ slope, ax=(axes := bare(projection="3d")), limits=(0, 7))
    expected = np.where(seen < 0.5, 0.25, 0.75) @ slope
    assert values_at(axes, seen, 0, 7) == pytest.approx(expected, abs=0.2)
    pygno.plot(mesh, mesh.pos[:, 2], ax=(axes := bare(projection="3d")), limits=(-3, 1))
    assert values_at(axes, seen, -3, 1) == pytest.approx(seen[:, 2], abs=0.15)


def test_a_line_is_a_graph_and_a_curve_is_coloured():
    line = pygno.from_cells([[2.0, 0], [0, 0], [1, 0]], {"line": [[2, 0], [1, 2]]})
    (axes,) = pygno.plot(line, [4, 0, 1]).axes
    np.testing.assert_equal(
        axes.lines[0].get_xydata().T, [[1, 2, np.nan, 0, 1, np.nan], [1, 4, np.nan, 0, 1, np.nan]]
    )
    pygno.plot(line, [-4, -2, -3], ax=axes)
    assert axes.get_ylim() == pytest.approx((-4.1, 4.2))
    diamond = polygon(4)
    pygno.plot(diamond, diamond.pos[:, 0], ax=(axes := bare()))
    assert values_at(axes, [[0.5, 0.5], [-0.3, -0.7]], -1, 1) == pytest.approx(
        [0.5, -0.3], abs=0.05
    )
    assert colors_at(axes, [[0, 0]]).tolist() == [WHITE]


@pytest.mark.parametrize("dim", [2, 3])
def test_a_cloud_shows_the_magnitude_of_a_vector_that_needs_grad(dim):
    pos = torch.cat([torch.zeros(1, dim), torch.eye(dim)])
    length = torch.arange(dim + 1.0, requires_grad=True)
    axes = bare(projection="3d" if dim == 3 else None)
    for field in (length[:, None] * torch.tensor([-0.6, 0.8]), length * 1j):
        pygno.plot(Data(pos=pos), field, ax=axes)
        assert values_at(axes, pos, 0, dim) == pytest.approx(range(dim + 1), abs=0.05)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_what_is_not_finite_is_grey_and_off_the_scale(bad):
    mesh = block("quad", 4)
    mesh.u[mesh.pos[:, 0] == 1] = bad
    pygno.plot(mesh, "u", ax=(axes := bare()))
    assert values_at(axes, [[0.6, 0.4]], 1, 1.75) == pytest.approx([1.6], abs=0.02)
    np.testing.assert_allclose(colors_at(axes, [[0.9, 0.4]]), [GREY], atol=0.01)
    pygno.plot(mesh, mesh.u + bad, ax=(axes := bare()))
    np.testing.assert_allclose(colors_at(axes, INSIDE), [GREY] * 40, atol=0.01)


@pytest.mark.parametrize("value", [0, -3e-20, 7])
def test_a_constant_is_one_colour_that_reads_as_its_value(value):
    pygno.plot(unit_box("quad9"), torch.full([9], value), ax=(axes := bare()))
    low, high = axes.figure.axes[1].get_ylim()
    found = values_at(axes, INSIDE, low, high)
    assert found == pytest.approx([value] * 40, abs=(high - low) / 100)


def test_without_a_field_the_edges_of_the_cells_are_drawn():
    pygno.plot(box("quad", 2), ax=(axes := bare()))
    segments = np.array(axes.collections[0].get_segments())
    assert np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1).tolist() == [0.5] * 12


def test_a_batch_has_a_panel_for_each_sample_and_one_scale():
    pos = box("quad", 1).pos
    samples = [box("triangle", 2), pygno.from_points(pos), box("quad", 1)]
    batch = Batch.from_data_list(samples)
    *panels, bar = pygno.plot(batch, batch.batch + batch.pos[:, 0]).axes
    assert bar.get_ylim() == (0, 3)
    found = [values_at(axes, [p], 0, 3)[0] for axes, p in zip(panels[::2], INSIDE, strict=False)]
    assert found == pytest.approx([INSIDE[0, 0], 2 + INSIDE[1, 0]], abs=0.05)
    assert panels[1].collections[0].get_offsets().tolist() == pos.tolist()
    with pytest.raises(ValueError, match=r"3 samples.*data\[i\]"):
        pygno.plot(batch, ax=bare())


def test_text_stays_text_and_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    name, title, path = r"_$\nope$", "cost in $_a_b$", tmp_path / "a.svg"
    mesh = box("quad", 1)
    plain = Data(pos=mesh.pos, face=mesh.face, **{f"field_{name}": mesh.pos})
    with rc_context({"svg.fonttype": "none"}):
        pygno.plot(plain, name, title=title, path=path)
    before = path.read_text()
    assert f">|{name}|</text>" in before
    assert f">{title}</text>" in before

    def fail(figure, draft, **_):
        draft.write_text("half")
        raise OSError("no space left")

    monkeypatch.setattr(Figure, "savefig", fail)
    with pytest.raises(OSError, match="no space"):
        pygno.plot(mesh, path=path)
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: before}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"field": "v"}, "no field 'v'.*'u'"),
        ({"field": torch.ones(3)}, r"8 nodes or on the 1 cells.*\[3\]"),
        ({"field": "query_pos"}, "other points"),
        ({"field": "u", "limits": (1, 1)}, "limits"),
        ({"field": "u", "cmap": "nope"}, "nope"),
        ({"path": "a.txt"}, "a.txt"),
        ({"ax": bare()}, "projection"),
        ({"data": Data(pos=torch.eye(4))}, "4 dimensions"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        pygno.plot(**{"data": T.AddQueries()(block("hexahedron", 1))} | arguments)


def test_the_manual_runs_without_pyplot(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    (tmp_path / "datasets").symlink_to(root / "datasets")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    examples = re.findall(r"```python\n(.*?)```", (root / "docs/plot.md").read_text(), re.S)
    exec("\n".join(examples), names := {})
    assert {"pressure.png", "near.png"} <= {path.name for path in tmp_path.iterdir()}
    assert names["figure"]._repr_png_()[1:4] == b"PNG"
