"""Tells the gaps between a cloud's points from its holes and notches."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree


def circumcentres(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre ``[m, dim]`` and radius ``[m]`` of the sphere through ``[m, dim + 1, dim]``."""
    edges = corners[:, 1:] - corners[:, :1]
    offset = np.linalg.solve(edges, (edges**2).sum(2, keepdims=True) / 2)[..., 0]
    return corners[:, 0] + offset, np.linalg.norm(offset, axis=1)


def widest_gap(simplices: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """For each Delaunay simplex, the widest empty sphere that the sampling there explains.

    The spacing at a point is the smallest sphere through it, which follows graded and stretched
    sampling as the distance to its neighbours does not. Random points leave wider gaps than
    regular ones do, and show it by spheres that typically exceed the spacing.
    """
    corners = np.ascontiguousarray(simplices.T)
    smallest = np.full(simplices.max() + 1, np.inf)
    np.minimum.at(smallest, corners.ravel(), np.tile(radius, len(corners)))
    say = smallest[corners] / radius  # little, for a simplex that spans a hole
    total = np.bincount(corners.ravel(), say.ravel())[corners]

    def averaged(value: np.ndarray) -> np.ndarray:
        """The mean of a value on simplices around each of their corners, ``[k, m]``."""
        return np.bincount(corners.ravel(), (say * value).ravel())[corners] / total

    log_spacing = averaged(np.log(smallest[corners]).mean(0))
    excess = np.log(radius) - log_spacing.mean(0)
    overall = max(np.median(excess), 0)
    for _ in range(8):  # part of a cloud may be more random than the rest
        excess = averaged(excess).mean(0)
    irregularity = np.maximum(excess, overall)
    # Fitted so that regular and uniformly random clouds of one to three dimensions stay whole.
    power = 6 if len(corners) == 2 else 2.25
    limit = 1.8 * np.exp(log_spacing.max(0) + power * irregularity)
    # Every point keeps its smallest simplex, and so some weight.
    return np.where((smallest[simplices] == radius[:, None]).any(1), np.inf, limit)


def find_holes(
    points: np.ndarray, simplices: np.ndarray, beside: np.ndarray, solid: np.ndarray
) -> np.ndarray:
    """A mask of the simplices in holes and notches: runs of wide ones that reach into the open.

    The slivers along a convex outline are wide too, but stay close to their points.
    """
    radius, limit = np.full(len(simplices), np.inf), np.zeros(len(simplices))
    radius[solid] = circumcentres(points[simplices[solid]])[1]
    limit[solid] = widest_gap(simplices[solid], radius[solid])
    wide = radius > limit
    tried = np.flatnonzero(wide & solid)
    depth = KDTree(points).query(points[simplices[tried]].mean(1))[0]
    rows, columns = np.nonzero(wide[:, None] & (beside >= 0) & wide[beside])
    graph = coo_array((np.ones(len(rows)), (rows, beside[rows, columns])), shape=(len(wide),) * 2)
    run = connected_components(graph, directed=False)[1]
    return np.isin(run, run[tried[depth > 0.6 * limit[tried]]])
