"""Word-emphasis selection (SemEval-2020 Task 10): the mechanisms behind the notebooks."""
