"""The notebooks' plans, taken together, and what `emph reproduce --plan` prints of them."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from emph_utils.study._runner.estimates import Machine, download_bytes
from emph_utils.study._runner.notebook_files import planned_runs
from emph_utils.study._runner.planning import Plan, skipped
from emph_utils.study._runner.work import distinct, missing
from emph_utils.study.lab import Lab
from emph_utils.study.profiles import Profile
from emph_utils.study.records import Store
from emph_utils.study.runs import Run, runs_of


def make_plans(
    notebooks: Sequence[Path], parameters: Mapping[str, Any], train_all: bool = False
) -> dict[Path, Plan]:
    """Where one notebook wants a run to predict dev and test, all do, so that it trains once."""
    plans = {path: planned_runs(path, parameters) for path in notebooks}
    store = Lab(**parameters).store()
    everything = distinct(run for plan in plans.values() for run in (*plan.runs, *plan.optional))
    twins = {run.predicting.key: run for run in everything}

    def shared(runs: Sequence[Run]) -> list[Run]:
        return [twins[run.predicting.key] for run in distinct(runs, store)]

    for path, plan in plans.items():
        runs = shared([*plan.runs, *plan.optional] if train_all else plan.runs)
        optional = [run for run in shared(plan.optional) if run not in runs]
        plans[path] = Plan(runs, optional, plan.grids)
    return plans


def print_plans(
    plans: Mapping[Path, Plan], store: Store, profile: Profile, machine: Machine
) -> None:
    """A row for each recipe, with its runs at hand and missing, and then the totals."""
    needed = distinct((run for plan in plans.values() for run in plan.runs), store)
    optional = distinct((run for plan in plans.values() for run in plan.optional), store)
    optional = [run for run in optional if run not in needed]
    untrained = missing([*needed, *optional], store)
    lacking = {run.predicting.key for run in untrained}
    spared = {run.predicting.key for run in optional}

    precisions = [run.precision for run in untrained] or [profile.precision()]
    print(machine.describe(precisions), file=sys.stderr, flush=True)
    print(f"{f'Profile {profile.name}':44}folds  seeds  at hand  missing")
    for path, plan in plans.items():
        print(path.stem)
        for name, grid in plan.grids:
            if skipped(name, grid):
                print(f"  {name:42}{len(grid[0]):5}{len(grid):7}  skipped")
                continue
            runs = runs_of(grid)
            todo = [run for run in runs if run.predicting.key in lacking]
            counts = f"{len(grid[0]):5}{len(grid):7}{len(runs) - len(todo):9}{len(todo):9}"
            note = f"  {machine.time(todo)}" if todo else ""
            if todo and todo[0].predicting.key in spared:
                note += ", with --train-all"
            print(f"  {name:42}{counts}{note}")

    at_hand = len(needed) + len(optional) - len(lacking)
    print(f"In all, with shared runs counted once: {at_hand} at hand.")
    for label, runs in (("To train", needed), ("To train only with --train-all", optional)):
        todo = [run for run in runs if run.predicting.key in lacking]
        time = f", about {machine.time(todo)} on this device" if todo else ""
        if runs:
            print(f"{label}: {len(todo)}{time}.")
        if todo:
            print(f"  {_downloads(todo)}")


def _downloads(runs: Sequence[Run]) -> str:
    sizes = {name: download_bytes(name) for name in sorted({run.recipe.backbone for run in runs})}
    text = f"Weights to download: {sum(filter(None, sizes.values())) / 1e9:.1f} GB."
    if unknown := [name for name, size in sizes.items() if size is None]:
        text += f" The hub did not answer for {', '.join(unknown)}; --skip leaves rows out."
    return text
