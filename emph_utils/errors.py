"""The errors that a user can put right. The command line prints them without a traceback."""

__all__ = ["BackboneUnavailableError", "CorpusUnavailableError", "EmphError"]


class EmphError(Exception):
    """Bad input or a missing resource; the message says what to do."""


class CorpusUnavailableError(EmphError):
    """The corpus is not on this machine and could not be downloaded."""


class BackboneUnavailableError(EmphError):
    """A pretrained encoder could not be loaded."""


class OutOfMemoryError(EmphError):
    """A training needed more memory than its device had left."""
