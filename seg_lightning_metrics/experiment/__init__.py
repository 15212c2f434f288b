"""What a YAML experiment runs: a thin module, and data from a folder or from phantoms."""

from .data import FolderData
from .module import SegmentationModule
from .phantoms import PhantomData

__all__ = ["FolderData", "PhantomData", "SegmentationModule"]
