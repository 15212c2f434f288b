# The KiTS23 kidney tumour challenge.
classes: {kidney_and_mass: [1, 2, 3], mass: [2, 3], tumor: 2}
metrics: [dice, nsd]
convention: deepmind
both_empty: perfect
tolerance: {kidney_and_mass: 1.0330772532, mass: 1.1328796489, tumor: 1.1498198361}
