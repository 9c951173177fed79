"""Training on a Dask scheduler's workers. Runs go out and records come back over the network."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emph_utils.errors import BackboneUnavailableError, EmphError
from emph_utils.study.records import Record
from emph_utils.study.runs import Run
from emph_utils.study.store import Store

if TYPE_CHECKING:
    from distributed import Client

Outcome = Record | BackboneUnavailableError | str | None  # a str says why it failed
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


def train_on_cluster(
    client: "Client", todo: list[Run], store: Store
) -> Iterator[tuple[Run, Outcome]]:
    """Each run as it ends."""
    from distributed import KilledWorker, as_completed

    workers = cycle([[worker] for worker in client.nthreads()] or [None])
    homes = defaultdict[str, Any](workers.__next__)  # runs that share frozen layers prefer one
    runs = {}
    for order, run in enumerate(todo):
        parcel = _Parcel(run, list(map(store.load, run.teachers)), store.state_file(run))
        home = homes[run.frozen_part]
        placement = {"workers": home, "allow_other_workers": bool(home)}
        runs[client.submit(_train, parcel, pure=False, priority=-order, **placement)] = run

    for future in as_completed(runs, loop=client.loop):
        run = runs[future]
        try:
            outcome = future.result()
        except BackboneUnavailableError as error:
            outcome = error
        except KilledWorker:
            outcome = f"Run {run.key} killed each worker that took it, perhaps for lack of memory."
        except Exception as error:
            lost = future.status in ("cancelled", "lost")
            outcome = "The scheduler went away." if lost else f"Run {run.key} failed: {error}"
        yield run, outcome
        future.release()  # or Dask would train it again when the worker that holds it ends


class _Parcel:
    """Dask would take a dataclass apart and search it for futures, sentence by sentence."""

    def __init__(self, run: Run, teachers: list[Record], state_file: Path) -> None:
        self.run, self.key, self.teachers, self.state_file = run, run.key, teachers, state_file


def _train(parcel: _Parcel) -> Record:
    from emph_utils.study._runner.execute import execute

    # The copy works its key out anew, from this machine's code and files.
    if replace(parcel.run).key != parcel.key:
        raise EmphError(
            "This worker's emph-utils, or its copy of a backbone's folder, "
            "differs from the client's."
        )
    state_file = parcel.state_file if parcel.state_file.parent.is_dir() else None  # a shared disk
    with _one_run_at_a_time:
        return execute(parcel.run, parcel.teachers, state_file=state_file)
