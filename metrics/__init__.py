"""The two route metrics, on NumPy and JAX alike."""

from routegym.metrics.base import AbstractMetric, MetricResult
from routegym.metrics.route import FULL_PROGRESS_VALUE, OffRouteMetric, ProgressionMetric

__all__ = ["FULL_PROGRESS_VALUE", "AbstractMetric", "MetricResult", "OffRouteMetric", "ProgressionMetric"]
