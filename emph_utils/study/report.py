"""A notebook's tables, figures and verdicts: shown in the notebook, and saved under the lab's `out` folder."""

import io
import math
from typing import Any

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from emph_utils.files import write_atomically
from emph_utils.study.lab import Lab
from emph_utils.study.statistics import Estimate

CLAIM_COLUMNS = ["id", "claim", "paper", "ours", "low", "high", "verdict", "notebook", "profile"]


class Report:
    """Files are named after the notebook's number: figure "curves" of notebook 03 is figures/03_curves.png."""

    def __init__(self, lab: Lab, notebook: str) -> None:
        self._out, self._profile, self._notebook = lab.out, lab.profile, notebook
        self._claims: dict[str, dict[str, Any]] = {}

    def say(self, text: str) -> None:
        """Markdown whose numbers are computed."""
        display(Markdown(text.strip()))

    def table(self, frame: pd.DataFrame, name: str, digits: int = 4) -> None:
        """Missing values are shown blank."""
        self.save_table(frame, f"{self._notebook}_{name}")
        numbers = frame.select_dtypes("float").columns
        text = {
            c: frame[c].map(lambda x: "" if math.isnan(x) else f"{round(x, digits) + 0:.{digits}f}") for c in numbers
        }
        shown = frame.copy()
        for column, values in text.items():
            shown[column] = values
        display(shown.fillna("").rename_axis(columns=f"{self._profile.name} profile"))

    def save_table(self, frame: pd.DataFrame, stem: str) -> None:
        frame = frame.assign(profile=self._profile.name)
        text = frame.to_csv(index=any(frame.index.names), float_format="%.6g", lineterminator="\n")
        write_atomically(self._out / "tables" / f"{stem}.csv", text.encode())

    def figure(self, figure: Figure, name: str, caption: str | None = None) -> None:
        """`caption` replaces the profile's in the corner."""
        figure.text(1, 0, caption or self._profile.caption, ha="right", va="top", fontsize=8, color="0.4")
        png = io.BytesIO()
        figure.savefig(png, dpi=110, bbox_inches="tight", metadata={"Software": None})
        plt.close(figure)
        write_atomically(self._out / "figures" / f"{self._notebook}_{name}.png", png.getvalue())
        display(Image(png.getvalue()))

    def claim(self, id: str, claim: str, paper: float | None, ours: Estimate | float | None, verdict: str) -> None:
        """Record one of the papers' claims. `paper` is their figure for the statistic that `ours` estimates."""
        verdict = "not a result" if self._profile.name == "quick" else verdict
        row: dict[str, Any] = {"id": id, "claim": claim, "paper": paper, "ours": ours, "verdict": verdict}
        text = f"**{id}. {claim}: {verdict}** ({self._profile.caption})."
        if isinstance(ours, Estimate):
            row |= {"ours": ours.value, "low": ours.low, "high": ours.high}
            text += f" We measure {ours:.4f}."
            if paper is not None:
                side = "inside" if ours.low <= paper <= ours.high else "outside"
                text += f" The paper's figure, {paper:g}, lies {side} that interval."
            if verdict == "not resolved":
                text += f" The smallest effect that this experiment would reliably see is {ours.detectable:.4f}."
        elif ours is not None:
            text += f" We measure {ours:.4g}."
        self._claims[id] = row | {"notebook": self._notebook}
        self.save_table(pd.DataFrame(self._claims.values(), columns=CLAIM_COLUMNS[:-1]), f"{self._notebook}_claims")
        self.say(text)
