import subprocess
import sys
from pathlib import Path

HALF_A_RESULT = """
import gc, os, signal, struct
from finetune.workers import imap

def die(_):
    [queue] = [one for one in gc.get_objects() if type(one).__name__ == "SimpleQueue" and hasattr(one, "_writer")]
    os.write(queue._writer.fileno(), struct.pack("!i", 1000) + b"half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_worker_that_is_killed_halfway_through_a_result_is_noticed(tmp_path):
    (tmp_path / "dying.py").write_text(HALF_A_RESULT)
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import dying; list(dying.imap(dying.die, [1], 1))"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, timeout=60)
    assert b"A worker process died" in done.stderr
