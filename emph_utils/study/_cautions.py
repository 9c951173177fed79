"""Why a row's number may not mean what it seems to: what is refused, and what a table notes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from emph_utils._io.saved import trained_on
from emph_utils.errors import EmphError
from emph_utils.sentence import Sentence
from emph_utils.study._functions import comparable, fingerprints
from emph_utils.study.records import Record
from emph_utils.study.runs import Run

_FEW_REPEATS = 0.125  # of the sentences scored; 9% of the task's dev repeats its train


def refuse_if_trained_on(model: Path, sentences: Sequence[Sentence]) -> None:
    """A saved model's score on its own training data is not out of fold."""
    seen = trained_on(model, sentences)
    if seen is not None and seen > _FEW_REPEATS * len(sentences):
        raise EmphError(
            f"The model {model} trained on {seen:,} of these {len(sentences):,} sentences, so its "
            "score would flatter it. Score it on others, or cross-validate its recipe."
        )


def cautions(rows: Mapping[str, Sequence[tuple[Run, Record]]]) -> dict[str, str]:
    """A note for each row, which is empty for most."""
    revisions = defaultdict(set)
    for pairs in rows.values():
        for run, record in pairs:
            if revision := record.provenance.get("backbone_revision"):
                revisions[run.recipe.backbone].add(revision)

    notes = {}
    for name, pairs in rows.items():
        first, found = pairs[0][0], []
        if collapsed := sum(record.collapsed(run) for run, record in pairs):
            found.append(f"{collapsed} of {len(pairs)} runs collapsed")
        if len(revisions[first.recipe.backbone]) > 1:
            own = {str(record.provenance["backbone_revision"])[:7] for _, record in pairs}
            found.append(f"the table mixes revisions: this is {' and '.join(sorted(own))}")
        functions = fingerprints(first)
        if not all(comparable(each.provenance.get("functions"), functions) for _, each in pairs):
            found.append("its function cannot be checked: raise its version if you edited it")
        if first.saved:
            scored = list({id(s): s for run, _ in pairs for s in run.held_out}.values())
            if (seen := trained_on(first.saved, scored)) is None:
                found.append("what it trained on cannot be checked")
            elif seen:
                found.append(f"it trained on {seen} of these sentences")
        notes[name] = "; ".join(found)
    return notes
