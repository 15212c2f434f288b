# The autoPET III challenge, as ClinicalDataScience/autoPETIII at 9b3dd51 scores it.
metrics: [dice, fp_volume, fn_volume]
connectivity: 18
empty_reference: skip
