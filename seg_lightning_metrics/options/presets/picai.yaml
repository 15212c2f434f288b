# The PI-CAI prostate cancer challenge, as picai_eval 1.4.13 scores it.
metrics: [detection_score, lesion_ap, case_auc, froc]
threshold: 0
match_iou: 0.1
