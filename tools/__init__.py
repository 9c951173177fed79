"""For maintainers, and not in the wheel: publishing, the shipped models and the benchmark."""
