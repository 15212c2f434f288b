# The BraTS 2023 metastasis challenge.
classes: {WT: [1, 2, 3], TC: [1, 3], ET: 3}
metrics: [dice, hd95, lesion_dice, lesion_hd95, lesion_tp, lesion_fp, lesion_fn]
convention: deepmind
both_empty: perfect
missing_distance: 374
lesion_dilation: 1
lesion_min_volume: 2
