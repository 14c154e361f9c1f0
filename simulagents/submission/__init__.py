"""A bundle for IWSLT's simultaneous track."""

REGIMES = {"low": (0, 2000), "high": (2000, 4000)}  # in ms of computation-unaware LongYAAL on the dev set


def in_regime(latency_ms: float | None, regime: str) -> bool:
    start, end = REGIMES[regime]
    return latency_ms is not None and start < latency_ms <= end
