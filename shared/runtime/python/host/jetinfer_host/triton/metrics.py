"""A model's own metrics. A thread passes their changes on to the replica, which adds up those of all instances."""

import bisect
import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .errors import TritonModelException

INTERVAL = 0.25
NAME, LABEL = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*"), re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
# The replica keeps no more.
MAX_SERIES = 1000


class Series:
    """The values of one name with one set of labels, which any number of Metric objects share."""

    def __init__(self, identity: dict[str, Any]) -> None:
        self.identity, self.value = identity, 0.0
        self.reset()

    def reset(self) -> None:
        # The change since it was last passed on: whether the value was replaced, and by or with how much.
        self.replaced, self.added = False, 0.0
        self.counts = (
            [0] * (len(self.identity["bounds"]) + 1) if self.identity["kind"] == MetricFamily.HISTOGRAM else []
        )


class Registry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.changed: set[Series] = set()
        # Takes the changes as JSON. It is None outside a replica.
        self.report: Callable[[bytes], None] | None = None
        self._series: dict[str, Series] = {}

    def find(self, identity: dict[str, Any]) -> Series:
        key = json.dumps(identity, sort_keys=True)
        with self.lock:
            if not self._series and self.report is not None:
                threading.Thread(target=self._pass_on, args=[self.report], name="metrics", daemon=True).start()
            series = self._series.get(key) or Series(identity)
            if len(self._series) <= MAX_SERIES:
                self._series[key] = series
                self.changed.add(series)
            return series

    def _pass_on(self, report: Callable[[bytes], None]) -> None:
        while True:
            time.sleep(INTERVAL)
            changes = []
            with self.lock:
                for series in self.changed:
                    if math.isfinite(series.added):
                        change = {"replaced": series.replaced, "value": series.added, "counts": series.counts}
                        changes.append(series.identity | change)
                    series.reset()
                self.changed.clear()
            if changes:
                report(json.dumps(changes).encode())


REGISTRY = Registry()


class Metric:
    def __init__(self, series: Series) -> None:
        self._series, self._kind = series, series.identity["kind"]

    def increment(self, value: float) -> None:
        self._require("increment", MetricFamily.COUNTER, MetricFamily.GAUGE)
        if value < 0 and self._kind == MetricFamily.COUNTER:
            raise TritonModelException("a counter can only go up")
        self._change(float(value))

    def set(self, value: float) -> None:
        self._require("set", MetricFamily.GAUGE)
        self._change(float(value), replace=True)

    def observe(self, value: float) -> None:
        self._require("observe", MetricFamily.HISTOGRAM)
        self._change(float(value))

    def value(self) -> float:
        """Is what this instance has made of it."""
        self._require("value", MetricFamily.COUNTER, MetricFamily.GAUGE)
        return self._series.value

    def _require(self, method: str, *kinds: str) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind} has no {method}")

    def _change(self, amount: float, replace: bool = False) -> None:
        series = self._series
        with REGISTRY.lock:
            if replace:
                series.replaced, series.value, series.added = True, 0.0, 0.0
            series.value += amount
            series.added += amount
            if series.counts:
                series.counts[bisect.bisect_left(series.identity["bounds"], amount)] += 1
            if REGISTRY.report is not None:
                REGISTRY.changed.add(series)


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = "counter", "gauge", "histogram"

    def __init__(self, name: str, description: str, kind: str) -> None:
        if not NAME.fullmatch(name) or kind not in (self.COUNTER, self.GAUGE, self.HISTOGRAM):
            raise TritonModelException(f"{name!r} is no name for a metric, or {kind!r} is no kind of one")
        self._identity = {"name": name, "help": str(description), "kind": kind}

    def Metric(self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None) -> Metric:
        if not all(LABEL.fullmatch(name) and isinstance(value, str) for name, value in (labels or {}).items()):
            raise TritonModelException(f"labels must be names such as model, each with text, not {labels!r}")
        if (buckets is None) == (self._identity["kind"] == self.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric has them")
        bounds = sorted({float(bound) for bound in (() if buckets is None else buckets) if math.isfinite(bound)})
        return Metric(REGISTRY.find({**self._identity, "labels": dict(labels or {}), "bounds": bounds}))
