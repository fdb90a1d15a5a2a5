import math

import numpy as np
import pytest
import torch

from meshseg import Mesh
from meshseg.preparation.features import paper_face_features
from meshseg.preparation.geometry import canonical_geometry
from meshseg.preparation.surface import Edges, Surface


def features_of(vertices, faces, length=1.0):
    geometry = canonical_geometry(Mesh(vertices, faces), scale=1, up="z", length=length)
    faces = geometry.faces.long()
    surface = Surface.of(geometry.vertices.float(), faces)
    edges = Edges.of(faces, surface.normals, len(geometry.vertices))
    return paper_face_features(surface, edges)[geometry.order.argsort()]


# Around the x axis: a floor, a wall on it, and the floor's flat continuation.
BOOK = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 0]], float)
PAGES = np.array([[0, 1, 2], [1, 0, 3], [1, 0, 4]])


def test_sixteen_features_of_a_lone_triangle():
    (features,) = features_of(BOOK, PAGES[:1]).tolist()
    assert features == [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0.5, 0, 0, 0]


def test_angle_across_a_shared_edge_is_the_mean_over_the_other_faces():
    assert features_of(BOOK, PAGES[:2])[:, 13].tolist() == pytest.approx([math.pi / 2] * 2)
    assert features_of(BOOK, PAGES)[:, 13].tolist() == pytest.approx(
        np.array([1, 2, 1]) * math.pi / 4
    )


def test_unwelded_triangles_have_the_same_features():
    loose = features_of(BOOK[PAGES].reshape(-1, 3), np.arange(9).reshape(3, 3))
    assert torch.equal(loose, features_of(BOOK, PAGES))


def test_a_small_triangle_in_map_coordinates_is_as_at_the_origin():
    triangle = np.array([[0, 0, 0], [0.2, 0, 0], [0, 0.1, 0]])
    far = features_of(triangle + np.array([385000.1, 6672000.1, 0]), [[0, 1, 2]], 0.14)
    assert torch.equal(far, features_of(triangle, [[0, 1, 2]], 0.14))
    assert far[0, 12] == pytest.approx(0.01, rel=1e-3)


def test_degenerate_faces_and_crowded_edges_stay_finite():
    assert features_of(BOOK, [[0, 0, 0], [0, 1, 1], *[[0, 1, 2]] * 5000]).isfinite().all()
