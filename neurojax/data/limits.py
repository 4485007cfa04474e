"""The largest inputs that are accepted. Each is far above a real recording."""

LIMITS = {
    "units": 100_000,
    "spikes": 2**31,
    "values in one array": 2**32,
    "bytes of text": 2**32,
    "columns": 100_000,
}


def within_limit(n: int, what: str, where: object) -> None:
    """Refuse `n` of something that `LIMITS` names, before it is loaded."""
    if n > LIMITS[what]:
        raise ValueError(
            f"{where} has {n:,} {what}; the limit is {LIMITS[what]:,}. Check that it is the right "
            "input, or cut it into parts."
        )
