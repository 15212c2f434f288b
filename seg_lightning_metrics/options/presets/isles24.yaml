# The ISLES 2024 stroke lesion challenge, as ezequieldlrosa/isles24 at 94b3486 scores it with panoptica 1.0.1.
metrics: [dice, absolute_volume_error, count_error, instance_f1]
both_empty: perfect
matching: greedy
match_iou: 0.2
