"""What the name of a column or a variable says: its role, and the unit of its times."""

import re

_UNITS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milliseconds?": 1e3,
    "us|usecs?|microseconds?": 1e6,
    "ns|nsecs?|nanoseconds?": 1e9,
    "mins?|minutes?": 1 / 60,
    "samples?|ticks?|frames?|index|indices|indexes|idx": 0.0,
}
_ID = "(ids?|names?|numbers?|num|no|nr|index|indices|idx)?"
_TIME = "(times?|timestamps?)"
# For each role, its names without case or punctuation, best first.
_ROLES = {
    "time": [f"spi?ke?s?{_TIME}", _TIME, "t|ts|st", "spi?ke?s?"],
    "unit": [
        f"(spike)?units?{_ID}",
        f"(spike)?(neuron|cell|cluster|clu)s?{_ID}|(unit|neuron|cell|cluster)labels?",
        "u?ids?|senders?|gids?|nodeids?",
        f"(channel|chan|ch|electrode)s?{_ID}",
    ],
    "start": [f"(trial|epoch)?(start|begin|onset)s?{_TIME}?|{_TIME}start|tstart|t0|from"],
    "stop": [f"(trial|epoch)?(stop|end|offset)s?{_TIME}?|{_TIME}(stop|end)|tstop|tend|t1|to"],
    "duration": ["(trial|epoch)?(duration|dur)s?"],
    "trial": [f"(trial|sweep|repeat|repetition)s?{_ID}"],
    "site": [f"(tetrode|shank|probe|channel|chan|electrode|session)s?{_ID}"],
    "tally": ["(spike)?counts?|(n|num)spikes"],
    "rate": ["fs|sr|srate|sampl(e|ing)(rate|freq|frequency)(hz)?"],
    "width": ["dt|bin(size|width)(s|ms)?"],
    "counts": [
        "(binned|spike)?counts|binned(spikes)?|responses|raster|(spike)?trains|spiketrain|spikes"
    ],
}
_TIMED = ("time", "start", "stop", "duration")


def _split(name: object) -> tuple[str, float | None]:
    """The letters and digits of a name, less a unit at its end; and that unit's ticks a second."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("[µμ]", "u", str(name)[:200]))
    words = re.findall(r"[^\W_]+", spaced.lower())
    for pattern, rate in _UNITS.items():
        if words and re.fullmatch(pattern, words[-1]):
            return "".join(words[: -2 if words[-2:-1] == ["in"] else -1]), rate
    return "".join(words), None


def rank(name: object, role: str) -> int | None:
    """How well a name fits a role, from 0 for the best; None if it does not."""
    word = re.sub(r"[\W_]", "", str(name)[:200].lower())
    if role in _TIMED:
        stem, rate = _split(name)
        if not stem and rate is not None:  # a bare unit, such as "seconds" or "sample"
            return 4 if role == "time" and word not in ("s", "index", "idx", "min") else None
        word = "spiketimes" if re.fullmatch("spi?ke?s?", stem) and rate is not None else stem
    return next((i for i, names in enumerate(_ROLES[role]) if re.fullmatch(names, word)), None)


def ticks_per_second(name: object) -> float | None:
    """From a name such as `time_ms` or `Time (s)`: 0 for samples, and None if it does not say."""
    return _split(name)[1]


def best(names: list[str], role: str) -> list[str]:
    """The names that fit a role best; of equal times, those in seconds."""
    ranks = {
        name: (fit, role in _TIMED and ticks_per_second(name) == 0)
        for name in names
        if (fit := rank(name, role)) is not None
    }
    return [name for name, fit in ranks.items() if fit == min(ranks.values())]
