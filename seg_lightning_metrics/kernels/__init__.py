"""The loops over voxels. `cpu` (Numba) and `cuda` (Triton) offer the same functions.

Volumes come in as `(cases, channels, depth, height, width)`, with axes of length 1 in front.

| Function     | From              | To                                          |
|--------------|-------------------|---------------------------------------------|
| `survey`     | channels          | their range and sums, to tell what they are |
| `decide`     | scores            | labels, and score histograms                |
| `scan`       | labels            | a checked `Scan`, with the labels found     |
| `outside`    | a scan            | the ignored voxels                          |
| `select`     | a scan            | `Masks`, one for each case and class        |
| `host_masks` | masks             | the same masks for the CPU kernels          |
| `overlap`    | two sets of masks | sizes and intersections                     |
| `confusion`  | two scans         | voxels for each pair of labels              |
| `distances`  | two sets of masks | summaries of the directed distances         |
"""
