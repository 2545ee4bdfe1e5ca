"""The exceptions, which name their module as users import it."""


class Error(Exception):
    """The base of Sunward's exceptions. On its own, a fault of Sunward or its environment."""

    __module__ = "sunward"


class InputError(Error):
    """An unusable model, array, artifact or option. The message names the cause and the fix."""

    __module__ = "sunward"


class VerificationError(Error):
    """Generated code gave a wrong answer."""

    __module__ = "sunward"
