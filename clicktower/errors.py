"""Errors that reach the user as a message and an exit status, without a traceback."""


class ClicktowerError(Exception):
    """Something failed, and the message says what to do about it."""

    exit_status = 1


class InputError(ClicktowerError, ValueError):
    """The user's data, settings or arguments are wrong."""

    exit_status = 2


class GateRefusedError(ClicktowerError):
    """The candidate was not good enough to publish."""

    exit_status = 3


class ReleaseError(ClicktowerError):
    """A release is missing, damaged or of an unknown format."""
