"""Under torchrun: runs seeded pipelines on all processes, and fails if one does not give the known score."""

import os
import sys
import warnings

import pipelines

from seg_lightning_metrics.engine.processes import close_group

warnings.simplefilter("ignore")
seeds = range(int(sys.argv[1]), int(sys.argv[2]))
problems = [pipelines.problem_of(seed, int(os.environ["WORLD_SIZE"])) for seed in seeds]
close_group()
assert not any(problems), "\n".join(filter(None, problems))
