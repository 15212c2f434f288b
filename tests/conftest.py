import locale
import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}
os.environ["PYTHONPATH"] = os.pathsep.join(  # for the processes that tests start
    filter(None, [str(Path(__file__).parent), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before the kernels are imported

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def keep_the_locale():
    """Writing DICOM with SimpleITK sets the locale to C, after which text files are read and written as ASCII."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)


@pytest.fixture(autouse=True)
def seed_torch():
    """So a network's first weights do not depend on the run, or on the tests before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("SEG_METRICS_DATA", "no such folder"))
    if not folder.is_dir():
        pytest.skip("real data: set SEG_METRICS_DATA")
    return folder.resolve()


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def backend(request):
    """Without a GPU, `cuda` runs the Triton kernels under Triton's interpreter."""
    if request.param == "cuda":
        pytest.importorskip("triton", minversion="3.4")
    return request.param


@pytest.fixture
def fast_backend(backend):
    """For inputs that are too large for the interpreter."""
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return backend


@pytest.fixture
def gpu(monkeypatch):
    """A card or, without one, its strict stand-in. It has passed the trial, and has not failed since."""
    pytest.importorskip("triton", minversion="3.4")
    import devices

    from seg_lightning_metrics.kernels import backend, fallback

    monkeypatch.setattr(fallback, "_given_up", set())
    fallback._warn_of_full_memory.cache_clear()
    with nullcontext(torch.device("cuda", 0)) if torch.cuda.is_available() else devices.stand_in("cuda") as device:
        assert backend._problem_with(device) is None
        yield device


@pytest.fixture
def launches(gpu):
    import devices

    with pytest.MonkeyPatch.context() as patch:  # it must be undone before the stand-in's own
        yield devices.Launches(patch)


@pytest.fixture
def mps():
    """A stand-in for Apple's GPU, which has no float64, and whose tensors the CPU kernels score."""
    import devices

    with devices.stand_in("mps") as device:
        yield device
