"""The exceptions, which name their module as users import it."""

import re


class Error(Exception):
    """The base of Sunward's exceptions. On its own, a fault of Sunward or its environment."""

    __module__ = "sunward"


class InputError(Error):
    """An unusable model, array, artifact or option. The message names the cause and the fix."""

    __module__ = "sunward"


class UnsupportedError(InputError):
    """A model that cannot be compiled whole, though its own framework may run it."""


class RankError(Error, RuntimeError):
    """The rank `rank` of a group has died, has hung, or disagrees with the others."""

    __module__ = "sunward.distributed"

    def __init__(self, message: str, rank: int = -1) -> None:
        super().__init__(message)
        self.rank = rank

    @classmethod
    def in_group(cls, message: str, rank: int, global_ranks: list[int]) -> "RankError":
        """Takes a group's own numbers, and names the ranks as the whole job does."""
        names = {str(own): str(name) for own, name in enumerate(global_ranks)}
        text = re.sub(r"(?<=\brank |\broot )\d+", lambda own: names.get(own[0], own[0]), message)
        return cls(text, global_ranks[rank])


class VerificationError(Error):
    """Generated code gave a wrong answer."""

    __module__ = "sunward"
