"""Every reader and writer, beside trimesh."""

import functools
import io
import itertools
import os

import numpy as np
import pytest
import trimesh
from PIL import Image

from benchmarks.measuring import Work
from benchmarks.terrain import ORIGIN, terrain, write_terrain
from meshseg.formats import output_suffix, read_mesh, write_labelled, write_mesh

HALF_A_MILLION = 500_000


@functools.lru_cache(maxsize=1)
def local_terrain(faces):
    """Near the origin, since most of these formats hold float32."""
    mesh = terrain(faces)
    mesh.vertices = (mesh.vertices - ORIGIN).round(4)
    return mesh


def vertex_uv(mesh):
    """One UV a vertex, the layout that trimesh handles fastest."""
    uv = np.empty((len(mesh.vertices), 2), np.float32)
    uv[mesh.faces] = mesh.uv
    return uv


def as_trimesh(mesh):
    image = Image.open(mesh.atlases[0].open())
    visual = trimesh.visual.TextureVisuals(vertex_uv(mesh), image=image)
    return trimesh.Trimesh(mesh.vertices, mesh.faces, visual=visual, process=False)


def write_text(path, header, *tables):
    """Each table is a line's format and its rows."""
    with path.open("w") as file:
        file.write(header)
        for line, rows in tables:
            for part in np.array_split(rows, len(rows) // 10_000 + 1):
                file.write(f"{line}\n" * len(part) % tuple(part.ravel().tolist()))


def write_ascii_ply(mesh, path):
    header = (
        "ply\nformat ascii 1.0\ncomment TextureFile atlas.jpg\n"
        f"element vertex {len(mesh.vertices)}\n"
        "property double x\nproperty double y\nproperty double z\n"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\n"
        "property list uchar float texcoord\nproperty int label\nend_header\n"
    )
    faces = (
        "3 %d %d %d 6" + " %.6f" * 6 + " %d",
        np.c_[mesh.faces, mesh.uv.reshape(-1, 6), mesh.labels],
    )
    write_text(path, header, ("%.4f %.4f %.4f", mesh.vertices), faces)


def write_obj(mesh, path):
    path.with_suffix(".mtl").write_text("newmtl photo\nmap_Kd atlas.jpg\n")
    write_text(
        path,
        f"mtllib {path.stem}.mtl\nusemtl photo\n",
        ("v %.4f %.4f %.4f", mesh.vertices),
        ("vt %.6f %.6f", vertex_uv(mesh)),
        ("f %d/%d %d/%d %d/%d", np.repeat(mesh.faces + 1, 2, axis=1)),
    )


def write_off(mesh, path):
    header = f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0\n"
    write_text(path, header, ("%.4f %.4f %.4f", mesh.vertices), ("3 %d %d %d", mesh.faces))


def export(mesh, path):
    as_trimesh(mesh).export(path)


INPUTS = {
    "binary_ply": write_mesh,
    "ascii_ply": write_ascii_ply,
    "obj": write_obj,
    "glb": export,
    "off": write_off,
    "stl": export,
}


def race_reading(race, faces, kind, folder, note=""):
    mesh, path = local_terrain(faces), folder / f"tile.{kind.rpartition('_')[2]}"
    (folder / "atlas.jpg").write_bytes(mesh.atlases[0].open().read())
    INPUTS[kind](mesh, path)

    def peer():
        (loaded,) = trimesh.load_scene(path, process=False).geometry.values()
        return loaded

    def check(ours, theirs):
        some = slice(None, None, 1 + faces // 10_000)
        corners = theirs.vertices[theirs.faces[some]]
        if kind == "glb":  # we turn its Y up to Z up
            corners = corners[..., [0, 2, 1]] * [1, -1, 1]
        np.testing.assert_array_equal(ours.vertices[ours.faces[some]], corners)
        if kind not in ("off", "stl"):
            np.testing.assert_allclose(
                ours.uv[some], theirs.visual.uv[theirs.faces[some]], atol=1e-6
            )

    work = Work(bytes=path.stat().st_size + mesh.vertices.nbytes + mesh.faces.nbytes)
    race(lambda: read_mesh(path), {"trimesh": peer}, check=check, work=work, note=note)


@pytest.mark.parametrize("kind", INPUTS)
def test_read(race, tile, kind, folder):
    race_reading(race, tile.faces, kind, folder)


@pytest.mark.parametrize("kind", ["binary_ply", "ascii_ply", "obj"])
def test_read_half_a_million(race, tiny, kind, folder):
    race_reading(race, 500 if tiny else HALF_A_MILLION, kind, folder)


def write_and_wait(path, data):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return path


def trimesh_ply(mesh, new_path):
    model, jpeg = as_trimesh(mesh), mesh.atlases[0].open().read()
    model.face_attributes = {"label": mesh.labels, "confidence": mesh.confidence}

    def write():
        path = new_path()
        write_and_wait(path.with_suffix(".jpg"), jpeg)
        return write_and_wait(path, model.export(file_type="ply"))

    return {"trimesh": write}


def trimesh_glb(mesh, new_path):
    def of_class(label):
        part = trimesh.Trimesh(mesh.vertices, mesh.faces[mesh.labels == label], process=False)
        part.remove_unreferenced_vertices()
        return part

    def write():
        scene = trimesh.Scene([of_class(label) for label in mesh.classes.ids])
        return write_and_wait(new_path(), scene.export(file_type="glb"))

    return {"trimesh": write}


def numpy_npy(mesh, new_path):
    def write():
        np.save(data := io.BytesIO(), mesh.labels)
        return write_and_wait(new_path(), data.getbuffer())

    return {"numpy.save": write}


WRITERS = {"ply": trimesh_ply, "glb": trimesh_glb, "cloudcompare": lambda *_: {}, "npy": numpy_npy}


def writing(source, format, folder):
    """The mesh, a call that writes it, and the maker of its paths. No call replaces a file."""
    mesh, calls = read_mesh(source), itertools.count()
    mesh.confidence = np.linspace(0, 1, len(mesh.faces), dtype=np.float32)

    def new_path():
        return folder / str(next(calls)) / f"tile{output_suffix(format)}"

    def write():
        path = new_path()
        write_labelled(mesh, path, mesh.labels, mesh.confidence, mesh.classes, format)
        return path

    return mesh, write, new_path


@pytest.mark.parametrize("format", WRITERS)
def test_write(race, tile, format, terrain_file, folder):
    mesh, write, new_path = writing(terrain_file(tile.faces), format, folder)

    def check(*paths):
        read = np.load if format == "npy" else lambda path: read_mesh(path, textures=False).faces
        assert [len(read(path)) for path in paths] == [len(mesh.faces)] * 2

    work = Work(bytes=2 * write().stat().st_size)
    race(write, WRITERS[format](mesh, new_path), check=check, work=work)


def test_write_half_a_million(race, tiny, folder):
    """Against reading, which does not touch the disk, and against the disk alone."""
    source = write_terrain(folder / "tile.ply", 500 if tiny else HALF_A_MILLION, 64)
    mesh, write, new_path = writing(source, "ply", folder)
    written = write()
    data = written.read_bytes()

    def check(ours, theirs):
        if isinstance(theirs, os.PathLike):
            assert ours.read_bytes() == theirs.read_bytes()
        else:
            np.testing.assert_array_equal(theirs.labels, mesh.labels)
            np.testing.assert_array_equal(theirs.confidence, mesh.confidence)

    peers = {
        "reading it back": lambda: read_mesh(written),
        "writing its ready bytes to the disk": lambda: write_and_wait(new_path(), data),
    }
    race(write, peers, check=check, note=f"{len(data) / 1e6:.0f} MB")
