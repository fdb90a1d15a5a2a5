"""Values of faces moved to vertices, for viewers that show nothing per face."""

import numpy as np

from meshseg.mesh.mesh import distinct_ids


def split_by_class(
    faces: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each class its own copy of the vertices that it uses.

    Returns each copy's original vertex [N] and label [N], sorted by label, and the faces on the
    copies, int32 [F,3].
    """
    ids, span = np.array(distinct_ids(labels, "mesh"), labels.dtype), int(faces.max()) + 1
    corners, classes = faces.ravel().astype(np.int64), np.searchsorted(ids, labels).repeat(3)
    # One class keeps each vertex, so only the other classes' corners, at borders, need sorting.
    keeper = np.full(span, -1)
    keeper[corners] = classes
    used, others = np.flatnonzero(keeper >= 0), np.flatnonzero(keeper[corners] != classes)
    wanted = np.r_[used + span * keeper[used], corners[others] + span * classes[others]]
    keys, copies = np.unique(wanted, return_inverse=True)
    kept = np.empty(span, np.int32)
    kept[used] = copies[: len(used)]
    split = kept[corners]
    split[others] = copies[len(used) :]
    return keys % span, ids[keys // span], split.reshape(-1, 3)


def vertex_means(faces: np.ndarray, values: np.ndarray) -> np.ndarray:
    """float32 [V]: the mean of `values` [F] over the faces at each vertex. All are in use."""
    corners = faces.ravel()
    return (np.bincount(corners, np.repeat(values, 3)) / np.bincount(corners)).astype(np.float32)
