# A small UNet on generated 3D phantoms. `seg-lightning-metrics demo` runs this file.
seed_everything: 0
model:
  network:
    class_path: monai.networks.nets.UNet
    init_args:
      spatial_dims: 3
      in_channels: 1
      out_channels: 4
      channels: [12, 24, 32]
      strides: [2, 2]
      num_res_units: 1
  learning_rate: 0.005
data:
  class_path: seg_lightning_metrics.experiment.PhantomData
trainer:
  max_epochs: 20
  devices: 1
  log_every_n_steps: 8
  enable_model_summary: false
  callbacks:
    - class_path: seg_lightning_metrics.SegmentationCallback
      init_args:
        classes: [background, organ, tumour, vessel]
        image_key: image  # these scans are generated, so they may be drawn
        figures_every: 5
    - class_path: pytorch_lightning.callbacks.ModelCheckpoint
      init_args: {monitor: val/dice/mean, mode: max, filename: best}
