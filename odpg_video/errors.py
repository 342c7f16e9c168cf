"""The exception hierarchy. A message is one line: the path or option, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class OdpgError(Exception):
    """A failure that the user can fix."""


class InputError(OdpgError):
    """An image, clip, pose file or setting cannot be used."""


class CatalogueError(InputError):
    """An invalid lookbook catalogue. `problems` has one line for each error."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class OutputError(OdpgError):
    """The result cannot be written."""


class SetupError(OdpgError):
    """A library or a model is missing from this machine."""


class UnexpectedContentError(InputError):
    """A readable file of the wrong kind for its argument, as when two arguments are swapped."""


@contextmanager
def label_input_errors(argument: str) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in the block with the `argument` or option at fault."""
    try:
        yield
    except InputError as error:
        error.args = (f"{argument} {error}",)
        raise
