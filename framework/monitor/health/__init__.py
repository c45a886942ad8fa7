"""Health checks. `diagnostics` puts numbers into each iteration's metrics, and checks judge those numbers.

So a check costs almost nothing, and a continued run restores its checks from metrics.jsonl.
"""

from framework.monitor.health.finding import Finding

__all__ = ["Finding"]
