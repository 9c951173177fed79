"""Word-emphasis selection (SemEval-2020 Task 10): what the notebooks and `emph` are built on."""

import os
from typing import TYPE_CHECKING

from emph_utils.errors import EmphError

__all__ = ["EmphError", "EmphasizedText", "Emphasizer", "Phrase", "Word"]

# ONNX Runtime sends telemetry unless this is set before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from emph_utils.emphasizer import EmphasizedText, Emphasizer, Phrase, Word
else:

    def __getattr__(name: str) -> type:
        """Import on first use, so that commands which do not predict start at once."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from emph_utils import emphasizer

        return getattr(emphasizer, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
