"""The settings that are read off the data."""

from collections import Counter
from dataclasses import replace

import pytest

from meshseg.presets import preset_settings
from meshseg.settings import Settings, overridden
from meshseg.training.settling import recaptures_of, settled


@pytest.mark.parametrize(
    ("tiles", "faces", "copies", "noise", "decay", "share"),
    [
        (15, 25_000, Settings().augmentation.recaptures, 0.25, 1.5, 0.7),
        (10, 200_000, 3, 0.25, 0.3, 0.14),
        (64, 300_000, 0, 0.125, 0.05, 0),
        (400, 100, 2, 0.05, 1.5, 0.7),
    ],
)
def test_more_data_gets_fewer_guards_against_learning_it_by_heart(
    found, tiles, faces, copies, noise, decay, share
):
    tile = replace(found.training[0], label_counts=Counter({1: faces}))
    found = replace(found, training=[tile] * tiles)
    chosen = settled(Settings(), found)
    assert recaptures_of(chosen, found) == copies
    assert (chosen.augmentation.feature_noise, chosen.recipe.weight_decay) == (noise, decay)
    assert chosen.recipe.classifier_share == share


@pytest.mark.parametrize(("steps", "processes", "copies"), [(5, 1, 0), (30, 1, 3), (30, 2, 6)])
def test_a_short_run_gets_a_copy_for_each_pass_over_the_data(found, steps, processes, copies):
    found = replace(found, training=[replace(found.training[0], label_counts=Counter({1: 40_000}))])
    assert recaptures_of(settled(Settings(steps=steps), found), found, processes) == copies


def test_given_values_stand_even_if_zero(found):
    recipe = {"weight_decay": 0, "classifier_share": 0, "color_vote": 0}
    none = {"augmentation": {"feature_noise": 0, "recaptures": 0}, "recipe": recipe}
    chosen = settled(overridden(Settings(), none), found)
    assert overridden(chosen, none) == chosen


@pytest.mark.parametrize(
    "settings",
    [
        preset_settings("mamba", "paper"),
        overridden(Settings(), {"inputs": {"features": "paper"}}),
        overridden(Settings(), {"inputs": {"whole_objects": True}}),
        overridden(Settings(up="none"), {"inputs": {"appearance": False, "whole_objects": False}}),
    ],
)
def test_no_copies_are_made_where_they_would_change_nothing_of_use(found, settings):
    assert recaptures_of(settled(settings, found), found) == 0


@pytest.mark.parametrize("inputs", [{"features": "paper"}, {"whole_objects": True}])
def test_the_papers_features_and_whole_objects_get_no_classifier_and_no_vote(found, inputs):
    recipe = settled(overridden(Settings(), {"inputs": inputs}), found).recipe
    assert recipe.classifier_share == recipe.color_vote == 0


def test_samples_get_no_vote_because_they_do_not_show_which_faces_have_texture(found):
    sampled = overridden(Settings(), {"inputs": {"sample_spacing": 0.5}})
    assert settled(sampled, found).recipe.color_vote == 0
    assert settled(Settings(), found).recipe.color_vote > 0
