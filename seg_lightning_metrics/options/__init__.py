"""The options that every entry point, YAML file and command line takes."""

from .declarations import OPTIONS, Options
from .settings import PerClass, Settings
from .signatures import takes_options

__all__ = ["OPTIONS", "Options", "PerClass", "Settings", "takes_options"]
