"""The engine inside other frameworks: torchmetrics, Lightning, experiment trackers and MONAI."""
