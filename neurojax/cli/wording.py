"""The library's messages name Python arguments. These are the same, as the shell has them.

>>> for_the_shell('Pass unit="ms", unit="us" or sample_rate=.')
'Pass --unit ms, --unit us or --sample-rate.'
>>> for_the_shell("Bins of dt=0.001. Pass columns={'unit': 'cell'}, or use family=Gaussian().")
'Bins of --dt 0.001. Pass --columns unit=cell, or use --family Gaussian.'
"""

import re

_OPTIONS = (
    "dt|unit|sample_rate|quality|epochs|trials|signals|signals_unit|trials_unit|columns|variable|"
    "axes|decimal|encoding|family|memory|max_passes|checkpoint"
)
_VALUE = r"""("[^"]*"|'[^']*'|\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|\w+\(\)|\d+(?:\.\d+)?(?:e-?\d+)?)?"""
_ARGUMENT = re.compile(rf"(?<![\w/-])({_OPTIONS})={_VALUE}(?![\w/])")
_PHRASES = {
    'by="time"': "--split-by time",
    "fraction must be between 0 and 1, and leave bins on both sides; got": (
        "Too few bins to hold some out. Change --dt or --held-out; the share to fit is"
    ),
    " or pass them to Recording.from_bins": "",
    "Poisson()": "Poisson",
    "Bernoulli()": "Bernoulli",
    " with fit.save. To open a recording, use nj.read": "",
    "See fit.unbounded; a penalty": "A penalty",
}


def for_the_shell(message: str) -> str:
    """With `name=value` as `--name value`, and without advice that only Python can follow."""
    message = _ARGUMENT.sub(_as_option, message)
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    return message


def _as_option(match: re.Match[str]) -> str:
    value = re.sub(r"""["'(){}\[\]]""", "", match[2] or "").replace(": ", "=").replace(", ", ",")
    return f"--{match[1].replace('_', '-')} {value}".rstrip()
