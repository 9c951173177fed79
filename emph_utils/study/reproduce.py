"""`emph reproduce`: train what the notebooks need, then execute them."""

import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from emph_utils.errors import EmphError
from emph_utils.study.lab import Lab
from emph_utils.study.notebook_files import execute_notebook, find_notebooks, planned_runs, read_notebook
from emph_utils.study.progress import estimated_time
from emph_utils.study.records import Store
from emph_utils.study.runs import Run
from emph_utils.study.work import distinct, missing, train_missing


def reproduce(
    *,
    profile: str | None = None,
    only: Sequence[str] = (),
    folds: int | None = None,
    seeds: int | None = None,
    out: Path = Path("output"),
    fresh: bool = False,
    plan: bool = False,
) -> None:
    notebooks = find_notebooks(only)
    lab = Lab(profile, out=out, fresh=fresh, folds=folds, seeds=seeds)
    store = lab.store()
    parameters = {"profile": lab.profile.name, "out": str(lab.out), "fresh": fresh, "folds": folds, "seeds": seeds}
    needs = share_runs({path: planned_runs(path, parameters) for path in notebooks})
    if plan:
        _print_plan(needs, store, lab.profile.name)
        return

    store.check_writable()
    if lab.profile.name == "cpu" and not only:
        needs = _without_unrecorded(needs, store)
    todo = missing((run for runs in needs.values() for run in runs), store)
    training = f"{len(todo)} runs to train, about {estimated_time(todo)} on two CPU cores" if todo else "no training"
    _say(f"Profile {lab.profile.name}: {len(needs)} notebooks, {training}.")
    for path, runs in needs.items():
        _run(path, runs, store, lab.out / "notebooks" / path.name, parameters)
    _say(f"The notebooks, figures and tables are in {lab.out}.")


def share_runs(needs: Mapping[Path, Sequence[Run]]) -> dict[Path, list[Run]]:
    """Where any notebook wants a run's dev and test predictions, all ask for them, so that it is trained once."""
    shared = {run.predicting.key: run for run in distinct(run for runs in needs.values() for run in runs)}
    return {path: [shared[run.predicting.key] for run in distinct(runs)] for path, runs in needs.items()}


def published_profile(path: Path) -> str | None:
    """The profile of a committed notebook's outputs."""
    return read_notebook(path).metadata.get("emph", {}).get("profile")


def _without_unrecorded(needs: Mapping[Path, list[Run]], store: Store) -> dict[Path, list[Run]]:
    """A notebook that ships with `quick` outputs has hours of `cpu` training ahead, so it must be asked for."""
    kept = {}
    for path, runs in needs.items():
        if published_profile(path) == "quick" and (lacking := missing(runs, store)):
            _say(
                f"{path.stem}: skipped, as {len(lacking)} of its {len(runs)} runs are not recorded. "
                f"`--only {path.name[:2]}` trains them in about {estimated_time(lacking)} on two CPU cores."
            )
        else:
            kept[path] = runs
    return kept


def _run(path: Path, runs: list[Run], store: Store, target: Path, parameters: Mapping[str, Any]) -> None:
    """Training happens here rather than in the kernel, where the terminal could not show its progress."""
    started, lacking = time.monotonic(), len(missing(runs, store))
    _say(f"{path.stem} …")
    try:
        train_missing(runs, store)
    except EmphError as error:
        raise EmphError(f"{path.name} stopped while training. {error} Finished runs are kept.") from error
    not_run = len(missing(runs, store))
    execute_notebook(path, target, parameters)
    counts = f"{len(runs) - lacking} runs loaded, {lacking - not_run} trained" if runs else "no runs needed"
    _say(f"  {counts}{f', {not_run} not run' if not_run else ''} ({time.monotonic() - started:.0f} s)")


def _print_plan(needs: Mapping[Path, list[Run]], store: Store, profile: str) -> None:
    rows = {path.stem: runs for path, runs in needs.items()}
    rows["all, with shared runs counted once"] = distinct(run for runs in needs.values() for run in runs)
    print(f"{f'Profile {profile}':36}{'runs':>6}{'at hand':>9}{'missing':>9}  on two CPU cores")
    for name, runs in rows.items():
        lacking = missing(runs, store)
        time_left = estimated_time(lacking) if lacking else ""
        print(f"{name:36}{len(runs):6}{len(runs) - len(lacking):9}{len(lacking):9}  {time_left}".rstrip())


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
