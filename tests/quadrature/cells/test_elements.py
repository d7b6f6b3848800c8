import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from meshio.gmsh.common import _gmsh_to_meshio_order
from numpy.testing import assert_allclose
from vtkmodules.vtkCommonDataModel import vtkGenericCell

from pygno import from_cells
from pygno.cells.elements import ELEMENTS, block_name, from_gmsh_order
from pygno.cells.lattices import vtk_lattice
from pygno.quadrature import boundary_weights, cell_centers
from pygno.quadrature.cells.elements import shape_functions
from pygno.quadrature.cells.linear import linear_cells

pytestmark = pytest.mark.filterwarnings("error")

# The measure, the centroid and the measure of the boundary of each reference cell.
SHAPES = {
    "line": (1, [1 / 2], 2),
    "triangle": (1 / 2, [1 / 3] * 2, 2 + 2**0.5),
    "quad": (1, [1 / 2] * 2, 4),
    "tetra": (1 / 6, [1 / 4] * 3, (3 + 3**0.5) / 2),
    "pyramid": (1 / 3, [3 / 8, 3 / 8, 1 / 4], 2 + 2**0.5),
    "wedge": (1 / 2, [1 / 3, 1 / 3, 1 / 2], 3 + 2**0.5),
    "hexahedron": (1, [1 / 2] * 3, 6),
}
KINDS = [name for name, e in ELEMENTS.items() if e.nodes > 1 and e.order <= 5]
KINDS += ["triangle66", "quad121", "VTK_LAGRANGE_TRIANGLE6", "VTK_LAGRANGE_WEDGE18"]
CURVED = [name for name in KINDS if ELEMENTS[name].order > 1]


def reference(kind):
    return ELEMENTS[kind].lattice / ELEMENTS[kind].order


def one_cell(kind, pos):
    return from_cells(pos, {kind: [list(range(len(pos)))]})


@pytest.mark.parametrize("kind", [k for k in KINDS if "pyramid" not in k and k != "wedge"])
def test_nodes_and_shape_functions_are_those_of_vtk(kind):
    element = ELEMENTS[kind]
    mesh = one_cell(kind, reference(kind))
    cell = vtkGenericCell()
    cell.SetCellType(int(mesh.cell_type))
    cell = cell.GetRepresentativeCell()
    cell.GetPointIds().SetNumberOfIds(element.nodes)
    cell.GetPoints().SetNumberOfPoints(element.nodes)
    if hasattr(cell, "SetUniformOrderFromNumPoints"):
        cell.SetUniformOrderFromNumPoints(element.nodes)
    cell.Initialize()
    at, expected = np.array([0.11, 0.23, 0.37]), np.zeros(element.nodes)
    cell.InterpolateFunctions(2 * at - 1 if kind == "line4" else at, expected)
    ours = shape_functions(element, at[None, : element.dim])[0]
    assert_allclose(ours[mesh.cell_index], expected, atol=1e-7)


@pytest.mark.parametrize(
    "kind", ["tetra10", "hexahedron20", "hexahedron27", "wedge15", "pyramid13"]
)
def test_gmsh_order_is_the_one_that_meshio_knows(kind):
    (expected,) = _gmsh_to_meshio_order(kind, [range(ELEMENTS[kind].nodes)])
    assert from_gmsh_order(kind).tolist() == expected.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_reference_cell_has_its_measure_centroid_boundary_and_pieces(kind):
    measure, centroid, boundary = SHAPES[ELEMENTS[kind].shape]
    mesh = one_cell(kind, reference(kind))
    assert mesh.quad_weight.min() > 0
    assert_allclose(mesh.quad_weight.sum(), measure)
    assert_allclose(cell_centers(mesh)[0], [centroid])
    assert_allclose(boundary_weights(mesh).sum(), boundary)
    assert_allclose(from_cells(mesh.pos, linear_cells(mesh.cells())).quad_weight.sum(), measure)
    if kind not in ("pyramid13", "pyramid14"):
        assert_allclose(mesh.quad_weight @ mesh.pos / measure, centroid)


@pytest.mark.parametrize("kind", CURVED)
def test_cells_come_back_in_the_order_given(kind):
    mesh = one_cell(kind, reference(kind))
    assert from_cells(mesh.pos, mesh.cells()).cell_index.tolist() == mesh.cell_index.tolist()
    if kind in ELEMENTS:
        assert mesh.cells()[kind].tolist() == [list(range(len(mesh.pos)))]


@pytest.mark.parametrize("kind", [k for k in CURVED if ELEMENTS[k].order <= 3])
@given(bend=st.floats(-0.3, 0.3), mirror=st.sampled_from([1, -1]))
def test_bent_cell_has_its_true_measure(kind, bend, mirror):
    # x -> x + bend x² has the Jacobian 1 + 2 bend x, and the shear after it keeps measure.
    measure, centroid, _ = SHAPES[ELEMENTS[kind].shape]
    pos = reference(kind)
    pos[:, 1:] += bend * pos[:, :1] ** 2
    pos[:, 0] += bend * pos[:, 0] ** 2
    pos[:, 0] *= mirror
    weight = one_cell(kind, pos + 1e3).quad_weight
    assert weight.min() > 0
    assert_allclose(weight.sum(), measure * (1 + 2 * bend * centroid[0]))


def test_quadratic_cells_have_the_textbook_weights():
    simpson = np.array([1, 4, 1]) / 6
    expected = simpson[ELEMENTS["hexahedron27"].lattice].prod(1)
    assert_allclose(one_cell("hexahedron27", reference("hexahedron27")).quad_weight, expected)
    # The diagonal of the mass matrix is 6 at the corners and 32 on the edges, over 360.
    expected = np.repeat([6, 32], 3) / 114 / 2
    assert_allclose(one_cell("triangle6", reference("triangle6")).quad_weight, expected)
    # That of the tetrahedron has the same two numbers, over 2,520.
    expected = np.repeat([6, 32], [4, 6]) / 216 / 6
    assert_allclose(one_cell("tetra10", reference("tetra10")).quad_weight, expected)


def test_parabola_has_its_arc_length_though_it_turns_back():
    weight = one_cell("line3", np.array([[-1.0, 1], [1, 1], [0, 0]])).quad_weight
    assert_allclose(weight.sum(), 5**0.5 + np.arcsinh(2) / 2, rtol=1e-6)


def test_quarter_point_cell_has_positive_weights():
    pos = reference("quad9") ** [2, 1]
    weight = one_cell("quad9", pos).quad_weight
    assert weight.min() > 1e-3
    assert_allclose(weight.sum(), 1)


def test_nodes_in_another_program_s_order_are_refused():
    with pytest.raises(ValueError, match="each quad16 are in meshio's order"):
        one_cell("quad16", vtk_lattice("quad", 3) / 3)


@pytest.mark.parametrize(
    ("number", "nodes", "message"),
    [(5, 4, "does not have 3"), (7, 0, "cannot have 0"), (76, 6, "type 76"), (72, 12, "12 nodes")],
)
def test_impossible_cells_are_named(number, nodes, message):
    with pytest.raises(ValueError, match=message):
        block_name(number, nodes)


def test_a_node_that_folds_one_curved_cell_of_many_keeps_the_measure():
    pos = np.mgrid[:21, :21].reshape(2, -1).T / 20
    first = (42 * np.arange(10)[:, None] + 2 * np.arange(10)).reshape(-1, 1)
    cells = np.vstack(
        [first + np.array(k) for k in ([0, 42, 44, 21, 43, 22], [0, 44, 2, 22, 23, 1])]
    )
    pos[21 * 9 + 10] += [0, 0.07]
    with pytest.raises(ValueError, match="cross themselves"):
        from_cells(pos, {"triangle6": cells[(cells == 21 * 9 + 10).any(1)]})
    assert from_cells(pos, {"triangle6": cells}).quad_weight.sum() == pytest.approx(1)
