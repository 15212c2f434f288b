# The BraTS 2026 glioma challenge, as brats-evaluation 0.0.10 scores it with panoptica 2.1.7, but with the spacing.
classes: {NETC: 1, SNFH: 2, ET: 3, RC: 4, TC: [1, 3], WT: [1, 2, 3]}
metrics:
  - dice
  - hd95
  - nsd
  - instance_dice
  - instance_hd95
  - instance_nsd
  - instance_tp
  - instance_fp
  - instance_fn
  - instance_precision
  - instance_recall
  - instance_f1
convention: panoptica
tolerance: voxel
no_overlap: miss
missing_distance: 373
matching: dice
match_iou: 0
unmatched_distance: inf
