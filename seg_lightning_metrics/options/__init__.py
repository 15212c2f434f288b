"""The options that every entry point, YAML file and command line takes."""

from .declarations import BY_CLASS_OPTIONS, DEFAULT_THRESHOLD, OPTIONS, Options
from .settings import PerClass, Settings
from .signatures import takes_options

__all__ = ["BY_CLASS_OPTIONS", "DEFAULT_THRESHOLD", "OPTIONS", "Options", "PerClass", "Settings", "takes_options"]
