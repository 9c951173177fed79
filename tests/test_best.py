"""`best` is typed into the package and notebook 11. It must be what the recorded search chose."""

from collections import defaultdict

import numpy as np
import pandas as pd

from emph_utils import paths
from emph_utils.model.checkpoint import read_model
from emph_utils.recipes import ADAPTER, BEST, Recipe
from emph_utils.study.records import read_record


def table(name):
    return pd.read_csv(paths.TABLES / f"{name}.csv", index_col=0)


def test_the_recipe_has_the_searchs_highest_score():
    folds = defaultdict(list)
    for record in map(read_record, paths.RECORDED_RUNS.glob("*.npz")):
        if 1800 < record.provenance["sentences"] < 1900:  # two of train's three folds
            folds[Recipe(**record.provenance["recipe"])] += record.curve["held_out_score"][-1:]
    assert (
        abs(np.mean(folds[BEST]) - table("11_search")["score"].max()) < 5e-4
    )  # the folds differ a little in size


def test_the_members_scored_on_dev_are_those_chosen_on_train():
    scored = [
        name.removeprefix("member: ")
        for name in table("11_best").index
        if name.startswith("member: ")
    ]
    assert scored == list(table("11_members").index)


def test_the_default_model_has_the_teachers_of_the_trial_that_earned_distillation_its_place():
    trials = [record.provenance for record in map(read_record, paths.RECORDED_RUNS.glob("*.npz"))]
    teachers = {
        key
        for trial in trials
        if Recipe(**trial["recipe"]) == ADAPTER
        for key in trial.get("teachers", [])
    }
    assert set(read_model(paths.DEFAULT_MODEL)[0]["notes"]["teachers"]) == teachers
    assert table("11_distillation").loc["distilled", "low"] > 0
