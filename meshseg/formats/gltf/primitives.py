"""The triangles, texture and colours of one glTF primitive."""

import numpy as np

from meshseg.formats.colors import linear_to_srgb
from meshseg.formats.gltf.document import Document, Json

TRIANGLES, STRIP, FAN = 4, 5, 6
_DRACO = "KHR_draco_mesh_compression"
_CLAMP_TO_EDGE = 33071
_ALL = slice(None)


class Primitive:
    def __init__(self, document: Document, json: Json) -> None:
        self.document, self.json = document, json
        self.attributes: Json = json["attributes"]
        self._draco = json.get("extensions", {}).get(_DRACO)
        self._decoded = None
        if self._draco is not None:
            import DracoPy

            try:
                self._decoded = DracoPy.decode(bytes(document.view(self._draco["bufferView"])))
            except DracoPy.FileTypeException as error:
                raise ValueError(f"its Draco data is damaged ({error})") from error

    @property
    def vertex_key(self) -> tuple:
        """Equal for primitives that draw on the same vertices."""
        compressed = self._draco and self._draco["bufferView"]
        return self.attributes["POSITION"], self.attributes.get("COLOR_0"), compressed

    def stored(self, name: str) -> np.ndarray:
        """An attribute [n,width] in its stored type."""
        if self._decoded is not None and name in self._draco["attributes"]:
            return self._decoded.get_attribute_by_unique_id(self._draco["attributes"][name])["data"]
        return self.document.array(self.attributes[name])

    def attribute(self, name: str, rows: np.ndarray | slice = _ALL) -> np.ndarray:
        """`rows` of an attribute [n,width], as the numbers that they stand for."""
        values = self.stored(name)[rows]
        normalized = self.document.entry("accessors", self.attributes[name]).get("normalized")
        if normalized and values.dtype.kind in "iu":
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def triangles(self) -> np.ndarray:
        """int64 [F,3]."""
        if self._decoded is not None:
            return np.asarray(self._decoded.faces, np.int64).reshape(-1, 3)
        if "indices" in self.json:
            indices = self.document.array(self.json["indices"])[:, 0].astype(np.int64)
        else:
            indices = np.arange(len(self.stored("POSITION")))
        mode = self.json.get("mode", TRIANGLES)
        if mode == TRIANGLES:
            return indices[: len(indices) // 3 * 3].reshape(-1, 3)
        i = np.arange(max(len(indices) - 2, 0))
        corners = [i, i + 1 + i % 2, i + 2 - i % 2] if mode == STRIP else [i + 1, i + 2, 0 * i]
        return indices[np.stack(corners, axis=1)]

    def colors(self) -> np.ndarray | None:
        """uint8 [n,3]. glTF's colours are linear, but exporters of 8-bit ones do not convert."""
        if "COLOR_0" not in self.attributes:
            return None
        if self.stored("COLOR_0").dtype == np.uint8:
            return self.stored("COLOR_0")[:, :3]
        return np.rint(255 * linear_to_srgb(self.attribute("COLOR_0")[:, :3])).astype(np.uint8)

    def texture(self, faces: np.ndarray) -> tuple[int, np.ndarray] | None:
        """The index of the image that colours this primitive, and UVs [F,3,2] with v up."""
        if "material" not in self.json:
            return None
        reference = _color_texture(self.document.entry("materials", self.json["material"]))
        if reference is None:
            return None
        transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
        name = f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}"
        if name not in self.attributes:
            return None
        texture = self.document.entry("textures", reference["index"])
        # Work on the vertices, unless they are shared and outnumber this primitive's corners.
        by_corner = len(self.stored(name)) > faces.size
        uv = _transformed(self.attribute(name, faces.ravel() if by_corner else _ALL), transform)
        if "sampler" in texture:
            sampler = self.document.entry("samplers", texture["sampler"])
            for axis, key in enumerate(("wrapS", "wrapT")):
                if sampler.get(key) == _CLAMP_TO_EDGE:
                    uv[:, axis] = uv[:, axis].clip(0, 1)
        uv[:, 1] = 1 - uv[:, 1]
        uv = uv.astype(np.float32)
        return _image_index(texture), uv.reshape(-1, 3, 2) if by_corner else uv.take(faces, axis=0)


def _color_texture(material: Json) -> Json | None:
    """Scans that must not be lit have a black base, and their colour in the emissive texture."""
    base = material.get("pbrMetallicRoughness", {})
    older = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    candidates = [
        base.get("baseColorTexture"),
        older.get("diffuseTexture"),
        material.get("emissiveTexture"),
    ]
    if not any(base.get("baseColorFactor", [1])[:3]):
        candidates.reverse()
    return next((reference for reference in candidates if reference is not None), None)


def _transformed(uv: np.ndarray, transform: Json) -> np.ndarray:
    if not transform:
        return uv.astype(np.float64)
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = uv.astype(np.float64) * transform.get("scale", 1)
    return scaled @ np.array([[cos, -sin], [sin, cos]]) + transform.get("offset", 0)


def _image_index(texture: Json) -> int:
    extensions = texture.get("extensions", {})
    if "source" not in texture and "KHR_texture_basisu" in extensions:
        raise ValueError(
            "KTX2 textures (KHR_texture_basisu) are not supported; "
            "export the model with JPEG or PNG textures"
        )
    return extensions.get("EXT_texture_webp", texture)["source"]
