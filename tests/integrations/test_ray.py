"""On a real cluster of one machine, which listens on loopback."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from finetune.api.predict import predict
from finetune.errors import UserError
from tests import toys

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ROWS, FILES = 4096, 8


@pytest.fixture
def ray(monkeypatch, tmp_path):
    # Even with usage stats off, Ray asks the clouds' metadata servers where it runs, unless this file tells it.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to loopback on Linux too
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    import ray

    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long a path for a socket
        quiet = {"include_dashboard": False, "log_to_driver": False, "_node_ip_address": "127.0.0.1"}
        ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=200_000_000, _temp_dir=folder, **quiet)
        yield ray
        ray.shutdown()


def test_no_row_is_lost_or_repeated_when_a_worker_is_killed(ray, tmp_path):
    from finetune.integrations.ray import predict as predict_on_ray

    table = pa.Table.from_pylist(toys.rows("classification", ROWS * FILES))
    table = table.append_column("id", pa.array(range(len(table)), pa.int32()))
    (tmp_path / "in").mkdir()
    for number in range(FILES):
        parquet.write_table(table.slice(number * ROWS, ROWS), tmp_path / f"in/{number}.parquet")
    model = shutil.copytree(ROOT / "tests/saved/format-3/naive-bayes", tmp_path / "run")
    wanted = parquet.read_table(predict(model, tmp_path / "in", out=tmp_path / "one.parquet", below=0.9, top_k=2).out)

    dataset = ray.data.read_parquet(str(tmp_path / "in"), override_num_blocks=FILES)
    with pytest.raises(UserError, match="no column body"):
        predict_on_ray(model, dataset, text_column="body")
    answered = predict_on_ray(model, dataset, below=0.9, top_k=2, processes=1)
    shutil.rmtree(model)
    killed = tmp_path / "killed"

    def kill_once(batch):
        """At the first answers, while most are still to come."""
        if not killed.exists():
            for actor in ray._private.state.actors().values():
                if "_Actor" in actor["ActorClassName"] and actor["State"] == "ALIVE":
                    killed.write_text(str(actor["Pid"]))
                    os.kill(actor["Pid"], signal.SIGKILL)
        return batch

    answered.map_batches(kill_once, batch_format="pyarrow", batch_size=None).write_parquet(str(tmp_path / "out"))
    assert killed.exists()
    assert parquet.read_table(tmp_path / "out").sort_by("id").equals(wanted)
