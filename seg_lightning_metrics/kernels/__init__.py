"""The loops over voxels. No other part of the package knows how masks are packed.

| Module     | Job                                                                 |
|------------|---------------------------------------------------------------------|
| `types`    | The arguments and results of the kernels                            |
| `backend`  | The functions that every back end has, and the choice of a back end |
| `fallback` | Doing work again on the CPU, after a GPU has failed                 |
| `host`     | Reading single masks and histograms in host memory                  |
| `editing`  | New masks and label maps from masks in host memory                  |
| `objects`  | The components and ids of a mask, and how two masks' objects meet   |
| `shapes`   | The topology, centre, skeleton and band of a mask                   |
| `lookups`  | Small lookups that both back ends use                               |
| `trial`    | Whether the CUDA kernels work on a device                           |
| `cpu`      | The back end in Numba                                               |
| `cuda`     | The back end in Triton                                              |

The last four are not for use from outside. The first three import neither Numba nor torch.
"""
