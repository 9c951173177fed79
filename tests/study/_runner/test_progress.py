from tiny import planted

from emph_utils.recipes import FPAI
from emph_utils.study._runner.estimates import Machine
from emph_utils.study._runner.progress import progress_bar
from emph_utils.study.runs import Run


def test_the_time_left_is_shown_only_once_training_is_under_way():
    with progress_bar([Run(FPAI, tuple(planted(20)))], Machine()) as bar:
        bar.update(bar.total / 100)
        assert "  1%" in str(bar)
        assert "left" not in str(bar)
        bar.update(bar.total / 2)
        assert "left" in str(bar)
