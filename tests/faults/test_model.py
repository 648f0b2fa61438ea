"""Histories of a real pair, compared with a model. A failure ends with its steps, which `play` takes as they are."""

import os

import pytest

from tests.faults.model.player import OUTCOMES, Player
from tests.faults.model.steps import history

A, B, C, LFS = "upload/a", "upload/a/b", "upload/ab", "lfs_object/é"


def play(sites, steps):
    """Returns the outcomes that the steps had."""
    player = Player(sites.pair(lease="1s"))
    player.play([*steps, ("compare",)])
    return player.reached


def seeds():
    """MODEL_SEEDS is one seed, or a range such as 100-139."""
    first, _, last = os.environ.get("MODEL_SEEDS", "2").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.mark.long
def test_a_short_random_history_leaves_both_sites_like_the_model(sites):
    play(sites, history(seed=1, rounds=1))


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", seeds())
def test_a_long_random_history_leaves_both_sites_like_the_model(sites, seed):
    play(sites, history(seed, rounds=3))


@pytest.mark.long
def test_every_outcome_that_the_model_knows_comes_about(sites):
    """Written out, because a random history has every kind of step, but may find nothing to return or to prune."""
    healing = [("damage", "primary", 0, "flip"), ("damage", "secondary", 1, "remove"), ("restart_primary",)]
    restores = [
        *(("back_up", "primary"), ("back_up", "secondary")),
        *(("put", A, "two"), ("delete", B), ("put", C, "one")),
        *(("restore_secondary", 0), ("restore_primary", 0, [])),
        *(("promote", False), ("return_stranded", None), ("undelete", A, 0, True)),
    ]
    filters = [
        *(("filter", (), (A,)), ("put", B, "two"), ("prune",)),
        *(("filter", (A, "lfs_object"), ()), ("switch", "lfs_object", False), ("compare",)),
        ("without_secondary", [("prune",), ("filter", (C,), ())]),  # it spares what was wanted when it was given
    ]
    failovers = [
        ("put", B, "long"),
        ("force_promotion", [("put", A, "long"), ("put", C, "long"), ("delete", LFS)], [("put", A, "empty")]),
        *(("discard_stranded", A), ("force_promotion", [], []), ("promote", True)),
    ]
    first_blobs = [("put", name, "one") for name in (A, B, LFS)]
    assert play(sites, [*first_blobs, *healing, *restores, *filters, *failovers]) == OUTCOMES


@pytest.mark.long
def test_a_forgotten_overwrite_neither_keeps_a_deleted_key_waiting_nor_comes_back_in_a_promotion(sites):
    forgotten = [("put", A, "two"), ("compare",), ("undelete", A, 0, True), ("delete", A)]
    steps = [("put", A, "one"), ("delete", A), ("back_up", "primary"), *forgotten, ("restore_primary", 0, [])]
    play(sites, [*steps, ("force_promotion", [], [])])


@pytest.mark.long
def test_a_pruned_copy_that_the_primary_has_forgotten_is_stranded_though_its_key_is_taken(sites):
    exclude = ("filter", (), (A,))
    forgotten = [("put", A, "two"), ("compare",), exclude, ("prune",)]
    steps = [("put", A, "one"), ("back_up", "primary"), *forgotten, ("restore_primary", 0, [exclude])]
    assert "stranded by a restore" in play(sites, steps)
