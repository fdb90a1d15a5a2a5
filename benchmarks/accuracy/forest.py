"""The baseline: scikit-learn's random forest on multi-scale features."""

from pathlib import Path

import numpy as np
import sklearn
from sklearn.ensemble import RandomForestClassifier

from benchmarks.accuracy.forest_features import face_features
from meshseg import Mesh, read_mesh
from meshseg.mesh.mesh import required_labels
from meshseg.preparation.geometry import scale_of
from meshseg.settings import Settings
from meshseg.training.settling import settled
from meshseg.training.survey import Survey

TREES = 100
MAX_FACES = 500_000  # drawn evenly from the training tiles
FACES_PER_TREE = 40_000  # each tree draws its own from those


class Forest:
    """Trained when it is made. `facts` records what it was trained on."""

    def __init__(self, found: Survey, inputs: str, seed: int, threads: int) -> None:
        self.settings, self.inputs = settled(Settings(), found), inputs
        self.face_length = found.face_length(self.settings)
        labelled, random = sum(found.class_counts()), np.random.default_rng(seed)

        def examples(path: Path) -> tuple[np.ndarray, np.ndarray]:
            mesh = read_mesh(path)
            labels = required_labels(mesh)
            kept = np.isin(labels, found.classes.ids)
            kept &= random.random(len(labels)) < MAX_FACES / labelled
            return self._features(mesh)[kept], labels[kept]

        tiles = [examples(tile.path) for tile in found.training]
        features, labels = map(np.concatenate, zip(*tiles, strict=True))
        per_tree = min(FACES_PER_TREE, len(labels))
        self.trees = RandomForestClassifier(
            TREES, max_samples=per_tree, random_state=seed, n_jobs=threads
        ).fit(features, labels)
        self.facts = {
            "scikit-learn": sklearn.__version__,
            "trees": TREES,
            "features": features.shape[1],
            "labelled_faces": labelled,
            "training_faces": len(labels),
            "faces_per_tree": per_tree,
        }

    def label(self, mesh: Mesh) -> np.ndarray:
        return self.trees.predict(self._features(mesh))

    def _features(self, mesh: Mesh) -> np.ndarray:
        scale = scale_of(mesh.areas().sum(), self.settings.scale, self.settings.unit_area)
        return face_features(mesh, self.face_length / scale, self.settings.up, self.inputs)
