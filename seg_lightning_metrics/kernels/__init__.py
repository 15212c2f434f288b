"""The loops over voxels. No other part of the package knows how masks are packed.

| Module     | Job                                                                 |
|------------|---------------------------------------------------------------------|
| `types`    | The arguments and results of the kernels                            |
| `backend`  | The functions that every back end has, and the choice of a back end |
| `fallback` | Doing work again on the CPU, after a GPU has failed in it           |
| `host`     | Operations on single masks, in host memory                          |
| `editing`  | New masks from such masks                                           |
| `holes`    | Their holes                                                         |
| `painting` | Label maps from them                                                |
| `objects`  | Their components and ids, and how those of two masks meet           |
| `shapes`   | Their topology, centres and skeletons, and from `bands` their bands |
| `lookups`  | Small lookups that both back ends use                               |
| `trial`    | Whether the CUDA kernels work on a device                           |
| `cpu`      | The back end in Numba                                               |
| `cuda`     | The back end in Triton                                              |

The last four are not for use from outside. The first three import neither Numba nor torch.
"""
