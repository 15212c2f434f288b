# A UNet on a folder with imagesTr/ and labelsTr/, set up for the Decathlon's hippocampus task:
#   seg-lightning-metrics fit --config configs/folder.yaml --data.root Task04_Hippocampus
seed_everything: 0
model:
  network:
    class_path: monai.networks.nets.UNet
    init_args:
      spatial_dims: 3
      in_channels: 1
      out_channels: 3
      channels: [16, 32, 64]
      strides: [2, 2]
      num_res_units: 1
  inferer:
    class_path: monai.inferers.SlidingWindowInferer
    init_args: {roi_size: [32, 48, 32], overlap: 0.5}
  learning_rate: 0.003
data:
  class_path: seg_lightning_metrics.experiment.FolderData
  init_args:
    root: Task04_Hippocampus
    patch_size: [32, 48, 32]
    batch_size: 2
    cache_rate: 1.0
trainer:
  max_epochs: 30
  log_every_n_steps: 10
  callbacks:
    - class_path: seg_lightning_metrics.SegmentationCallback
      init_args:
        classes: [background, anterior, posterior]
    - class_path: pytorch_lightning.callbacks.ModelCheckpoint
      init_args: {monitor: val/dice/mean, mode: max, filename: best}
