"""Errors that an option would mend, named as the place that shows the error names it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.core.errors import InputError

_PURPOSES = {
    "field": "the column or key that holds the prompt",
    "encoding": "the file's encoding",
    "model": "the model",
    "gpu": "the GPU",
    "variant": "the weights and KV dtypes (such as bf16/fp8)",
}


class OptionError(InputError):
    """Its message stands by itself. An option is suggested only where `offering` names it."""

    def __init__(self, message: str, *options: str) -> None:
        super().__init__(message)
        self.options = options
        self.spellings: Mapping[str, str] = {}

    def __str__(self) -> str:
        ways = [
            f"{_PURPOSES[option]} with {self.spellings[option]}"
            for option in self.options
            if option in self.spellings
        ]
        return super().__str__() + (f" Give {', and '.join(ways)}." if ways else "")


@contextmanager
def offering(spellings: Mapping[str, str]) -> Iterator[None]:
    """The outermost block wins, as it is nearest to the user."""
    try:
        yield
    except OptionError as problem:
        problem.spellings = spellings
        raise


def as_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def as_keyword(option: str) -> str:
    return f"`{option}=`"


def flags(*options: str) -> dict[str, str]:
    return {option: as_flag(option) for option in options}


def keywords(*options: str) -> dict[str, str]:
    return {option: as_keyword(option) for option in options}


_SPELLING: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=as_keyword)


def named(option: str) -> str:
    """For a message that needs the option's name: a keyword, unless `naming` says otherwise."""
    return _SPELLING.get()(option)


def worded_for(*, shell: str, python: str, page: str) -> str:
    """For a message that points elsewhere: the words that suit the place that shows it."""
    spelling = _SPELLING.get()
    return shell if spelling is as_flag else python if spelling is as_keyword else page


@contextmanager
def naming(spelling: Callable[[str], str]) -> Iterator[None]:
    token = _SPELLING.set(spelling)
    try:
        yield
    finally:
        _SPELLING.reset(token)
