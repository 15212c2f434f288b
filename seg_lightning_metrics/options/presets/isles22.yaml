# The ISLES 2022 stroke lesion challenge, as ezequieldlrosa/isles22 at 31b7c8c scores it.
metrics: [dice, absolute_volume_error, count_error, lesion_f1]
both_empty: perfect
lesion_dilation: 0
