# The evaluator of a MONAI bundle. The handler is its key metric.
evaluator:
  _target_: SupervisedEvaluator
  device: $torch.device("cpu")
  val_data_loader: "@loader"
  network: "@network"
  key_val_metric:
    mean_dice:
      _target_: seg_lightning_metrics.SegmentationHandler
      key: dice/mean
      classes: [background, organ, tumour, vessel]
