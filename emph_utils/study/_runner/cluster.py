"""Training on a Dask scheduler's workers. Runs go out and records come back over the network."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from emph_utils.errors import BackboneUnavailableError, EmphError
from emph_utils.study._runner.attempts import finish
from emph_utils.study._runner.estimates import Machine, operations
from emph_utils.study.profiles import long_run_precision
from emph_utils.study.records import Record, Store
from emph_utils.study.runs import Run

if TYPE_CHECKING:
    from distributed import Client

Unavailable = dict[str, BackboneUnavailableError]  # by backbone
_CONNECT_SECONDS = 5
_one_run_at_a_time = threading.Lock()  # a worker's threads would share torch's random stream


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client of a scheduler that has at least one worker."""
    try:
        from distributed import Client
    except ImportError as error:
        raise EmphError(
            '--scheduler needs Dask. In a clone of the project, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EmphError(
            f"Cannot reach a Dask scheduler at {address}. Start one with `dask scheduler`."
        ) from error
    try:
        if not client.nthreads():
            print(
                f"Waiting for a worker. Start one with `dask worker {address} --nthreads 1`.",
                file=sys.stderr,
            )
            client.wait_for_workers(1)
        yield client
    finally:
        client.close()


def workers_precision(client: "Client") -> str:
    """The fastest precision that every worker has."""
    return "bfloat16" if set(client.run(long_run_precision).values()) == {"bfloat16"} else "float32"


def train_on_cluster(client: "Client", todo: list[Run], store: Store, bar: tqdm) -> Unavailable:
    """`todo` has teachers before students. A failure is reported once the rest are saved."""
    from distributed import KilledWorker, as_completed

    load = dict.fromkeys(client.nthreads(), 0.0)
    homes: dict[str, str] = {}  # runs that share frozen layers prefer one worker
    futures: dict[str, Any] = {}
    for order, run in enumerate(todo):
        home = homes.setdefault(run.frozen_part, min(load, key=load.__getitem__)) if load else None
        if home:
            load[home] += operations(run)
        teachers = [
            futures.get(teacher.predicting.key) or store.load(teacher) for teacher in run.teachers
        ]
        placement = {"workers": [home], "allow_other_workers": True} if home else {}
        parcel = _Parcel(run, store.state_file(run))
        future = client.submit(_train, parcel, teachers, pure=False, priority=-order, **placement)
        futures[run.predicting.key] = future  # either twin's record serves a student

    runs = {futures[run.predicting.key].key: run for run in todo}
    unavailable: Unavailable = {}
    failures = []
    for future in as_completed(futures.values(), loop=client.loop):
        run = runs[future.key]
        try:
            finish(run, future.result(), store)
        except BackboneUnavailableError as error:
            unavailable[run.recipe.backbone] = error
        except KilledWorker:
            failures.append(
                f"Run {run.key} killed each worker that took it, perhaps for lack of memory."
            )
        except Exception as error:
            if future.status == "finished":  # the record came back, but could not be saved
                raise
            lost = future.status in ("cancelled", "lost")
            failures.append(
                "The scheduler went away." if lost else f"Run {run.key} failed on a worker: {error}"
            )
        bar.update(Machine(client).seconds(run))
        future.release()  # or Dask would train it again when the worker that holds it ends
    if failures:
        raise EmphError(f"{len(failures)} of {len(todo)} runs did not finish. {failures[0]}")
    return unavailable


class _Parcel:
    """Dask would take a dataclass apart and search it for futures, sentence by sentence."""

    def __init__(self, run: Run, state_file: Path) -> None:
        self.run, self.key, self.state_file = run, run.key, state_file


def _train(parcel: _Parcel, teachers: list[Record]) -> Record:
    from emph_utils.study._runner.execute import execute

    # The copy works its key out anew, from this machine's code and files.
    if replace(parcel.run).key != parcel.key:
        raise EmphError(
            "This worker's emph-utils, or its copy of a backbone's folder, "
            "differs from the client's."
        )
    shares_disk = parcel.state_file.parent.is_dir()
    with _one_run_at_a_time:
        return execute(parcel.run, teachers, state_file=parcel.state_file if shares_disk else None)
