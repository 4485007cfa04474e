"""The package's own terms, bases, penalties and families, made from their names."""

import difflib
import inspect
from collections.abc import Iterable
from typing import Any

import neurojax
from neurojax.messages import listing
from neurojax.model import bases


def classes(base: type) -> dict[str, type]:
    """The public ones of a kind, without those that are there to be subclassed or need code."""
    public = {n: getattr(m, n) for m in (neurojax, bases) for n in m.__all__ if n[0].isupper()}
    unusable = base, bases.Bounded, bases.Periodic, bases.Product, neurojax.Custom
    return {
        name: found
        for name, found in public.items()
        if isinstance(found, type) and issubclass(found, base) and found not in unusable
    }


def find(base: type, name: Any, others: Iterable[str] = ()) -> type:
    """In any letter case, and with or without hyphens and underscores. `others` are choices too."""
    known = classes(base)
    for word, found in known.items():
        if word.lower() == str(name).lower().replace("-", "").replace("_", ""):
            return found
    what = base.__name__.lower()
    raise ValueError(f"There is no {what} {name!r}. {cure(name, [*known, *others])}")


def make(kind: type, arguments: dict[str, Any]) -> Any:
    """An instance, with a wrong or a missing key named."""
    keys = dict(list(inspect.signature(kind.__init__).parameters.items())[1:])  # type: ignore[misc]
    for key in arguments:
        if key not in keys:
            raise ValueError(f"{kind.__name__} has no key {key!r}. {cure(key, keys)}")
    for key, parameter in keys.items():
        if key not in arguments and parameter.default is parameter.empty:
            raise ValueError(f"{kind.__name__} needs the key {key!r}, in a --model file.")
        for wanted, words in ((bool, "true or false"), (str, "text in quotes")):
            if parameter.annotation is wanted and not isinstance(
                arguments.get(key, wanted()), wanted
            ):
                raise ValueError(f"{key} must be {words}; got {arguments[key]!r}.")
    try:
        return kind(**arguments)
    except TypeError as error:
        raise ValueError(f"{kind.__name__} has a value of the wrong type: {error}") from None


def cure(word: Any, known: Iterable[str]) -> str:
    """The likeliest word, and all of them."""
    words = {each.lower(): each for each in known}
    close = difflib.get_close_matches(str(word).lower(), words, 1)
    guess = "".join(f"Did you mean {words[each]!r}? " for each in close)
    return f"{guess}The choices are {listing(words.values(), 20)}."
