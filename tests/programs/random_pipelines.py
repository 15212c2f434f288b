"""Under torchrun: runs seeded pipelines on all processes, and fails if one does not give the known score."""

import os
import sys
import warnings

import pipelines
import torch

warnings.simplefilter("ignore")
seeds = range(int(sys.argv[1]), int(sys.argv[2]))
problems = [pipelines.problem_of(seed, int(os.environ["WORLD_SIZE"])) for seed in seeds]
torch.distributed.barrier()  # without it, torch 2.2 can deadlock in the next line
torch.distributed.destroy_process_group()  # gloo's threads can abort a process that exits with its group open
assert not any(problems), "\n".join(filter(None, problems))
