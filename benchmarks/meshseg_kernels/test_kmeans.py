"""k-means of a tile's vertices, against scikit-learn on a CPU and flash-kmeans on a GPU."""

import importlib.util

import torch

from benchmarks.measuring import Work
from benchmarks.terrain import terrain_points
from meshseg_kernels import kmeans

TOLERANCE = 1.03
FLASH_ITERATIONS = (5, 10, 15, 20, 30, 50, 100)


def inertia(windows, labels, centres):
    own = centres.gather(1, labels.long()[..., None].expand_as(windows))
    return (windows.double() - own).square().sum().item()


def scikit_learn(windows, k):
    if windows.is_cuda:
        return "it runs on the CPU"
    from sklearn.cluster import KMeans

    def run():
        fits = [KMeans(k, n_init=1, random_state=0).fit(window.numpy()) for window in windows]
        labels = torch.stack([torch.from_numpy(fit.labels_) for fit in fits])
        return labels, torch.stack([torch.from_numpy(fit.cluster_centers_) for fit in fits])

    return run


def flash_kmeans(windows, k, our_inertia):
    """The peer stops as soon as it is within the tolerance of us, or else at its own limit."""
    if not windows.is_cuda:
        return "it needs a GPU", ""
    if not importlib.util.find_spec("flash_kmeans"):
        return "it is not installed", ""
    from flash_kmeans import batch_kmeans_Euclid

    start = windows[:, torch.randperm(windows.shape[1])[:k]]

    def run():
        return batch_kmeans_Euclid(windows, k, iterations, init_centroids=start)[:2]

    for iterations in FLASH_ITERATIONS:  # noqa: B007 (`run` reads it)
        if inertia(windows, *run()) <= TOLERANCE * our_inertia:
            break
    return run, f", {iterations} iterations of flash-kmeans"


def race_kmeans(race, count, size, k, device):
    windows = torch.from_numpy(terrain_points(count, size)).to(device)
    offsets = torch.arange(count + 1, device=device) * size if count > 1 else None

    def ours():
        labels, centres = kmeans(windows.view(-1, 3), k, offsets=offsets)
        return labels.view(count, size), centres.view(count, k, 3)

    def check(ours, theirs):
        assert inertia(windows, *ours) <= TOLERANCE * inertia(windows, *theirs)

    flash, iterations = flash_kmeans(windows, k, inertia(windows, *ours()))
    peers = {"scikit-learn": scikit_learn(windows, k), "flash-kmeans": flash}
    note = f"{count} x {size} points, k = {k}{iterations}"
    race(ours, peers, check=check, work=Work(bytes=count * size * (12 + 8)), note=note)


def test_kmeans(race, tile, device):
    race_kmeans(race, 1, tile.faces // 2, tile.clusters, device)


def test_kmeans_of_a_training_step(race, device):
    race_kmeans(race, 4, 3000, 48, device)
