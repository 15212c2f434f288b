# A five-fold cross-validation with augmentation, set up for the Decathlon's hippocampus task. Run it for each fold:
#   seg-lightning-metrics fit --config configs/cross_validation.yaml --data.root Task04_Hippocampus \
#       --data.fold 0 --trainer.default_root_dir folds/0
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
  learning_rate: 0.003
data:
  class_path: seg_lightning_metrics.experiment.FolderData
  init_args:
    root: Task04_Hippocampus
    folds: 5
    patch_size: [32, 48, 32]
    batch_size: 2
    cache_rate: 1.0
    preprocessing:
      - class_path: monai.transforms.NormalizeIntensityd
        init_args: {keys: image}
    augmentation:
      - class_path: monai.transforms.RandFlipd
        init_args: {keys: [image, label], prob: 0.5, spatial_axis: 0}
      - class_path: monai.transforms.RandRotated
        init_args: {keys: [image, label], prob: 0.2, range_x: 0.2, mode: [bilinear, nearest]}
      - class_path: monai.transforms.RandScaleIntensityd
        init_args: {keys: image, prob: 0.5, factors: 0.1}
      - class_path: monai.transforms.RandGaussianNoised
        init_args: {keys: image, prob: 0.2, std: 0.1}
trainer:
  max_epochs: 30
  log_every_n_steps: 10
  callbacks:
    - class_path: seg_lightning_metrics.SegmentationCallback
      init_args:
        classes: [background, anterior, posterior]
    - class_path: pytorch_lightning.callbacks.ModelCheckpoint
      init_args: {monitor: val/dice/mean, mode: max, filename: best}
