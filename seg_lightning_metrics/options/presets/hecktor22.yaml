# The HECKTOR 2022 head and neck tumour challenge, as scored by voreille/hecktor at commit 0117ff1
# (notebooks/evaluate_segmentation2022.ipynb). HNTS-MRG 2024 scores in the same way.
classes: {GTVp: 1, GTVn: 2}
metrics: [dice_aggregated, dice]
