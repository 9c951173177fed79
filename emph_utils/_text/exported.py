"""Run an exported model on ONNX Runtime, with neither torch nor transformers."""

import json
import os
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from emph_utils._io.saved import EXPORT_FILE, EXPORT_VERSION, GRAPH_FILE, TOKENIZER_FILE
from emph_utils._text.windows import Scorer
from emph_utils.errors import EmphError
from emph_utils.features import lexical_features
from emph_utils.model.puzzle import Encoded, Layout

_BATCH_TOKENS = 512


def load_exported(folder: Path) -> Scorer:
    """The model in a folder that `emph export` wrote."""
    try:
        about = json.loads((folder / EXPORT_FILE).read_bytes())
        if about["format_version"] > EXPORT_VERSION:
            raise EmphError(
                f"The exported model {folder} has format {about['format_version']}, "
                f"and this release reads up to {EXPORT_VERSION}. Upgrade emph-utils."
            )
        layout = Layout(**about["layout"])
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        session = start_session(folder / GRAPH_FILE)
        settings = about["max_tokens"], about["softmax_labels"]
    except EmphError:
        raise
    except Exception as error:  # both libraries' errors derive from nothing narrower
        cause = str(error).strip().partition("\n")[0]
        raise EmphError(f"The exported model {folder} is damaged or incomplete: {cause}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # a literal "</s>" is ordinary characters

    def subwords(texts: list[str]) -> list[list[int]]:
        return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    return Scorer(partial(layout.encode, subwords=subwords), partial(_predict, session), *settings)


def start_session(graph: Path) -> onnxruntime.InferenceSession:
    """On the CPU, with the threads that torch would take."""
    options = onnxruntime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    options.log_severity_level = 4  # an error is raised, so it need not be logged too
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _inputs(batch: Sequence[Encoded]) -> dict[str, NDArray[np.generic]]:
    """docs/formats.md describes them. Every sentence has the same number of tokens."""
    positions = [n for sentence in batch for n in range(len(sentence.words))]
    features = [lexical_features(word) for sentence in batch for word in sentence.words]
    places = []
    for row, sentence in enumerate(batch):
        numbered = enumerate(sentence.owners, start=row * len(sentence.ids))
        for owner, tokens in groupby(numbered, key=lambda pair: pair[1]):
            if owner >= 0:
                places.append([place for place, _ in tokens])
    most = max(map(len, places))
    return {
        "ids": np.array([sentence.ids for sentence in batch], np.int64),
        "types": np.array([sentence.types for sentence in batch], np.int64),
        "subwords": np.array([each + [-1] * (most - len(each)) for each in places], np.int64),
        "positions": np.array(positions, np.int64),
        "features": np.array(features, np.float32),
    }


def _predict(
    session: onnxruntime.InferenceSession, sentences: Sequence[Encoded]
) -> list[NDArray[np.float32]]:
    """Sentences of one length share a batch, so nothing is padded or masked."""
    scores: dict[Encoded, NDArray[np.float32]] = {}
    ordered = sorted(dict.fromkeys(sentences), key=lambda sentence: len(sentence.ids))
    for length, group in groupby(ordered, key=lambda sentence: len(sentence.ids)):
        alike, size = list(group), max(1, _BATCH_TOKENS // length)
        for start in range(0, len(alike), size):
            batch = alike[start : start + size]
            (flat,) = session.run(None, _inputs(batch))
            ends = np.cumsum([len(sentence.words) for sentence in batch])
            scores.update(zip(batch, np.split(flat, ends[:-1]), strict=True))
    return [scores[sentence] for sentence in sentences]
