# Validation on every GPU of the machine. Give it after an experiment's own file:
#   seg-lightning-metrics validate --config configs/folder.yaml --config configs/multi_gpu.yaml --ckpt_path best.ckpt
# To try it without GPUs, add: --trainer.accelerator cpu --trainer.devices 2
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
