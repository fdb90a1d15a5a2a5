"""The vote among nearby faces of like colour, and how training sets its strength."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import meshseg
from meshseg.color_vote import ColorVote
from meshseg.distributed import World
from meshseg.preparation.tile import Tile, TileSettings, prepare_tile
from meshseg.town import BUILDING, ROAD
from meshseg.training.validation import validate
from tests.support.towns import town, write_towns

GREY, GREEN, BLACK, BARE = (0.5, 0.5, 0.5, 1), (0.2, 0.5, 0.2, 1), (0, 0, 0, 1), (0, 0, 0, 0)
SURE, DOUBTFUL = [0.9, 0.1], [0.4, 0.6]
STRENGTH = 1.4


def vote_of(colors, places=None, around=None, device="cpu"):
    """Among faces of length 1 with these colours, this far along x, with those `around` them."""
    levels = [torch.as_tensor(level) for level in (colors, around or colors)]
    positions = torch.zeros(3, len(colors), device=device)
    positions[0] = torch.tensor(places or 0)
    unread = dict.fromkeys(Tile.__dataclass_fields__)
    context = torch.stack(levels, dim=1).to(device, torch.float16)
    return ColorVote(Tile(**unread | {"positions": positions, "color_context": context}), 1.0)


def last_face(color, place=0, around=None, crowd=GREY):
    """What becomes of one doubtful face among a hundred that are sure of class 0."""
    colors = [crowd] * 100
    vote = vote_of([*colors, color], [0] * 100 + [place], [*colors, around or color])
    return vote(torch.tensor([SURE] * 100 + [DOUBTFUL]), STRENGTH)[-1]


def test_a_doubtful_face_follows_nearby_faces_of_its_colour():
    assert last_face((0.51, 0.51, 0.51, 1), place=10)[0] > 0.8


@pytest.mark.parametrize(
    "other", [{"color": GREEN}, {"color": GREY, "place": 60}, {"color": GREY, "place": 1e12}]
)
def test_faces_of_another_colour_or_far_away_have_no_say(other):
    assert last_face(**other)[1] > 0.6


@pytest.mark.parametrize(
    "half",
    [
        {"color": GREY, "around": GREEN},
        {"color": GREEN, "around": GREY},
        {"color": GREY, "place": 30},  # across a border of one grid
    ],
)
def test_peers_in_either_grid_alone_have_a_smaller_say(half):
    assert 0.5 < last_face(**half)[0] < last_face(GREY)[0]


def test_faces_without_texture_neither_vote_nor_change():
    assert last_face(BLACK, crowd=BARE)[1] > 0.6
    assert last_face(BARE, crowd=BARE).tolist() == pytest.approx(DOUBTFUL)


def test_agreement_alone_adds_little_confidence():
    voted = vote_of([GREY] * 100)(torch.tensor([DOUBTFUL] * 100), STRENGTH)
    assert 0.6 <= voted[0, 1] < 0.65


@given(st.integers(0, 2**31), st.integers(1, 12), st.floats(0, 2))
def test_the_result_is_probabilities_whatever_the_order_of_the_faces(seed, classes, strength):
    random = torch.Generator().manual_seed(seed)
    colors = torch.randint(2, (40, 4), generator=random)  # the most saturated, and bare faces
    probabilities = torch.randn(40, classes, generator=random).mul(40).softmax(1)  # with zeros
    given_, order = probabilities.clone(), torch.randperm(40, generator=random)
    voted = vote_of(colors)(probabilities, strength)
    assert torch.equal(probabilities, given_)
    torch.testing.assert_close(voted.sum(1), torch.ones(40))
    torch.testing.assert_close(vote_of(colors[order])(probabilities[order], strength), voted[order])


@pytest.mark.cuda_source
def test_every_device_and_chunk_size_gives_the_same_vote(device, monkeypatch):
    colors, probabilities = torch.tensor([GREY, GREEN, BARE] * 20), torch.rand(60, 5).softmax(1)
    expected = vote_of(colors)(probabilities, STRENGTH)
    monkeypatch.setattr("meshseg.preparation.chunks._CPU_ROWS", 25)
    voted = vote_of(colors, device=device)(probabilities.to(device), STRENGTH)
    torch.testing.assert_close(voted.cpu(), expected)


def validated(model, mesh, probabilities_of):
    """The strength that validation gives a model whose network is `probabilities_of(truth)`."""
    model = copy.deepcopy(model)
    tile = prepare_tile(mesh, TileSettings.of(model.settings, model.face_length), labelled=True)
    probabilities = probabilities_of(torch.eye(len(model.classes))[tile.labels - 1])
    model.classifier, model.network_probabilities = None, lambda *_: probabilities.clone()
    scores = validate(model, [tile], [], World(torch.device("cpu")))
    hits = np.mean(model.predict(mesh).labels == mesh.labels)
    assert scores["faces"]["oa"] == pytest.approx(hits)
    return float(model.vote_strength), hits


def test_validation_keeps_a_vote_that_mends_mistakes(model):
    def noisy(truth):
        return (truth + 0.6 * torch.randn(truth.shape)).softmax(1)

    plain = replace(town(9), labels=np.array([0, 1, 2, 3, 1, 2])[town(9).labels])  # by colour
    strength, hits = validated(model, plain, noisy)
    assert strength == pytest.approx(STRENGTH) and hits > 0.95


def test_validation_drops_a_vote_that_erases_a_small_class_of_a_common_colour(model):
    labels = np.where(town(9).labels == BUILDING, ROAD, town(9).labels)
    labels[np.flatnonzero(labels == ROAD)[::50]] = BUILDING
    assert validated(model, replace(town(9), labels=labels), lambda t: t.softmax(1)) == (0, 1)


def test_fine_tuning_can_drop_or_add_the_vote(model, tuned):
    without = tuned(model, color_vote=0)
    assert without.vote_strength is None
    assert float(tuned(without, color_vote=2).vote_strength) in (0, 1, 2)


def test_meshes_without_colour_get_no_vote_even_if_asked(tmp_path):
    data = write_towns(tmp_path / "data", lambda m: meshseg.Mesh(m.vertices, m.faces, m.labels))
    model = meshseg.train(data, tmp_path / "run", steps=1, recipe={"color_vote": 1})
    assert model.vote_strength is None
