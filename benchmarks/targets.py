"""What each benchmark is meant to reach."""

from typing import NamedTuple

FIXED = "fixed"  # the size of a benchmark that has a shape of its own


class Target(NamedTuple):
    """With a `peer`, the figure is the ratio to the fastest peer whose name holds that text.

    Otherwise it is that field of the report. Seconds must stay under the goal; the rest reach it.
    """

    what: str
    benchmark: str | None  # None if only a GPU can run it
    size: str = FIXED
    peer: str | None = None
    cpu: float | None = None
    h100: str = ""
    figure: str = "ratio"
    if_missed: str = ""


_SHORT_SCANS = (
    "The scan misses on short sequences, where the peers' tensors stay in cache and the torch "
    "loop's overhead is spread over wide rows."
)
_DISK = (
    "Writing misses because each file waits for the disk before it takes its name, so that a power "
    "cut cannot leave half a file; reading does not touch the disk. The row below it is the limit."
)


def _scans(what: str, mode: str, peer: str) -> list[Target]:
    short = [
        Target(f"{what}, 4,096 x {width}", f"kernels/short_scan[{width}-{mode}]", FIXED, peer, 25)
        for width in (64, 256, 512)
    ]
    return [
        Target(f"{what}, 40,000 x 64", f"kernels/selective_scan[{mode}]", "heritage", peer, 25),
        *(target._replace(if_missed=_SHORT_SCANS) for target in short),
    ]


def _predictions(model: str) -> list[Target]:
    what, name = f"`predict`, warm, 300,000 faces, `small` {model}", "jobs/predict_warm"
    name += f"[{model.lower()}]"
    return [
        Target(what, name, cpu=8, h100="0.25 s", figure="seconds"),
        Target("of which outside the network", name, cpu=1.5, figure="outside_seconds"),
    ]


# fmt: off
TARGETS = [
    *_predictions("transformer"),
    *_predictions("Mamba"),
    Target("`meshseg --help`", "jobs/help", cpu=0.3, figure="seconds"),
    Target("`paper` transformer forward, share of the matrix-product rate",
           "models/transformer[paper-forward]", "heritage", None, 0.6, "15 ms a SUM tile",
           "share_of_floor"),
    Target("`paper` Mamba forward", "models/mamba_against_mambapy[forward]", FIXED, "mambapy", 5,
           "10 ms for 300,000 tokens"),
    Target("`paper` transformer step, 40,000 faces", "models/transformer[paper-step]", "heritage",
           "public", None, "1.5x"),
    Target("`paper` Mamba step, 2,000 tokens", "models/mamba[paper-step]", "object", "public",
           None, "2x"),
    Target("`paper` transformer step, 16,000 faces", "models/transformer_against_padding", FIXED,
           "padded", 10, "10x"),
    Target("texture layer", "models/texture_layer[forward-backward]", "heritage",
           "padded block", 300, "100x"),
    Target("`texture_attention`", "kernels/texture_attention[paper-forward-backward]", "heritage",
           "compiled", 10, "3x"),
    Target("`cluster_attention`", "kernels/cluster_attention[forward-backward]", "heritage",
           "masked SDPA", 5, "5x"),
    Target("`cluster_attention`", None, peer="varlen_attn", h100="1.3x forward, 1x with backward"),
    Target("`kmeans`", "kernels/kmeans", "heritage", "scikit-learn", 10, "2x flash-kmeans"),
    Target("`face_texels`", "kernels/face_texels[colour]", "heritage", "OpenCV", 30,
           "1 ms a SUM tile"),
    *_scans("scan forward", "forward", ""),
    *_scans("scan with backward", "forward-backward", "mambapy"),
    Target("`hybrid_scan`", None, peer="mamba-ssm", h100="2x forward, 3x with backward"),
    Target("`z_order`, depth 10", "kernels/z_order_of_a_million[10]", FIXED, "ocnn", 4, "3x"),
    Target("`z_order`, depth 16", "kernels/z_order_of_a_million[16]", FIXED, "ocnn", 4, "3x"),
    Target("read binary PLY", "files/read_half_a_million[binary_ply]", FIXED, "trimesh", 5),
    Target("read ASCII PLY", "files/read_half_a_million[ascii_ply]", FIXED, "trimesh", 5),
    Target("read OBJ", "files/read_half_a_million[obj]", FIXED, "trimesh", 2),
    Target("write binary PLY", "files/write_half_a_million", FIXED, "reading", 0.5,
           if_missed=_DISK),
    Target("write binary PLY", "files/write_half_a_million", FIXED, "ready bytes"),
]
# fmt: on
