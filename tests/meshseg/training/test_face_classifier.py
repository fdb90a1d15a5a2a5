"""The classifier of single faces: its fit, its blend with the network, and validation's veto."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import meshseg
from meshseg.distributed import World
from meshseg.mesh.classes import ClassTable, LabelClass
from meshseg.preparation.tile import TileSettings, prepare_tile
from meshseg.town import TREE
from meshseg.training.validation import first_within_luck, validate
from tests.support.towns import tiny, town, write_towns


def with_share(model, share):
    model = copy.deepcopy(model)
    model.classifier.share.fill_(share)
    model.vote_strength.zero_()
    return model


def test_it_learns_the_town_alone(model):
    assert np.mean(with_share(model, 1).predict(town(9)).labels == town(9).labels) > 0.85


def test_a_prediction_is_the_weighted_mean_except_on_faces_without_texture(model):
    bare = np.arange(len(town(9).faces)) % 7 == 0
    mesh = replace(town(9), face_atlas=-bare.astype(np.int32))
    network, blend, alone = (with_share(model, s).predict(mesh).probabilities for s in (0, 0.25, 1))
    assert blend == pytest.approx(0.75 * network + 0.25 * alone, abs=1e-5)
    assert np.array_equal((alone == network).all(axis=1), bare)


def test_validation_drops_a_classifier_that_does_harm_and_keeps_one_that_helps(model):
    def validated(spoiled):
        settings = TileSettings.of(model.settings, model.face_length)
        tile, changed = prepare_tile(town(9), settings, labelled=True), copy.deepcopy(model)
        changed.get_submodule(spoiled).head.weight.data.neg_()
        scores = validate(changed, [tile], [], World(torch.device("cpu")))
        hits = np.mean(changed.predict(town(9)).labels == town(9).labels)
        assert scores["faces"]["oa"] == pytest.approx(hits)
        return float(changed.classifier.share)

    assert validated("classifier") < 0.5 < validated("network")


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [([0.43, 0.44, 0.45], 0), ([0.4, 0.44, 0.45], 1), ([0.97, 0.98, 0.99], 2), ([1, 1, 1], 0)],
)
def test_a_small_lead_is_luck_only_beside_a_large_error(scores, chosen):
    assert first_within_luck(scores, 0.06) == chosen


def test_fine_tuning_starts_from_the_given_classifier(model, tmp_path):
    classes = ClassTable([LabelClass(7, "Tree"), LabelClass(20, "other")])
    data = write_towns(
        tmp_path / "data",
        lambda m: replace(m, labels=np.where(m.labels == TREE, 7, 20), classes=classes),
    )
    tuned = meshseg.train(data, tmp_path / "run", from_model=model, steps=1).classifier
    assert torch.allclose(tuned.first.weight, model.classifier.first.weight, atol=1e-3)
    assert torch.allclose(tuned.head.weight[0], model.classifier.head.weight[TREE - 1], atol=1e-3)


def test_fine_tuning_can_drop_or_add_the_classifier(model, tuned):
    without = tuned(model, classifier_share=0)
    assert without.classifier is None
    assert tuned(without, classifier_share=0.5).classifier is not None


def test_it_leaves_the_networks_training_as_it_is(towns, tmp_path):
    def weights(share):
        config = tiny(recipe={"classifier_share": share, "validations": 1})
        model = meshseg.train(towns, tmp_path / str(share), config=config, steps=3)
        return torch.nn.utils.parameters_to_vector(model.network.parameters())

    assert torch.equal(weights(0), weights(0.5))


@pytest.mark.parametrize("name", ["classifier_share", "color_vote"])
def test_it_and_the_vote_are_refused_with_the_papers_features(towns, tmp_path, name):
    with pytest.raises(meshseg.InputError, match=f"{name} needs `local` features"):
        meshseg.train(towns, tmp_path, preset="paper", recipe={name: 0.5})
