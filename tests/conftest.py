import functools
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models gain nothing from threads, and the tests run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
# Exact repeats hold only on a CPU, so that is the default. A test that takes `device` runs on every one present.
os.environ["ACCELERATE_USE_CPU"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        from finetune.models.device import device_fault, gpus

        present = dict.fromkeys(gpu.type for gpu in gpus() if not device_fault(gpu))
        metafunc.parametrize("device", ["cpu", *present], scope="session")


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, kept beside the checkout and never in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny random encoder, by family."""
    from tests import tiny

    return functools.cache(lambda family="bert": tiny.save_encoder(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def toy_run(encoder, tmp_path_factory):
    """The folder of a finished run on toy data, by kind, family and settings. Its test file lies beside it."""
    import finetune
    from tests import toys

    @functools.cache
    def cached(kind, family, **settings):
        folder = tmp_path_factory.mktemp(kind)
        sizes = {"train": 160, "dev": 30, "test": 40}
        parts = {
            part: toys.write(folder / f"{part}.jsonl", toys.rows(kind, size, size)) for part, size in sizes.items()
        }
        task = {"pairs": "classification", "nested": "ner"}.get(kind, kind)
        usual = {
            "task": task,
            "epochs": {"ner": 12, "pos": 12, "joint": 15, "multilabel": 50}.get(kind, 25),
            "learning_rate": 2e-3 if kind == "multilabel" else 3e-3,
            "patience": 0,
        }
        finetune.train(model=encoder(family), out=folder / "run", **(usual | parts | settings))
        return folder / "run"

    return lambda kind, family="bert", device="cpu", **settings: cached(kind, family, device=device, **settings)


@pytest.fixture
def command(capsys):
    """Run the command line in this process, for its status, output and errors."""
    from finetune.cli.main import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def hub(monkeypatch):
    from tests.hub_server import HubServer

    with HubServer() as server:
        server.use_in_process(monkeypatch)
        yield server
