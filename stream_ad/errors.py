"""The errors that callers are meant to tell apart."""


class UserError(Exception):
    """A mistake that the user can mend. Its text is one line that names the cause."""


class CorruptState(UserError):
    """A snapshot or model that does not verify."""


class NewerFormat(UserError):
    """A snapshot or model written by a later release."""


class Unavailable(UserError):
    """A service that reading depends on does not answer. That is no fault of the message, so try again."""


class DeviceError(UserError):
    """The GPU has failed. That is no fault of the message or the model, and only a new process mends it."""
