import csv
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

from tests.chat_server import ChatServer

ROOT = Path(__file__).parents[2]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_the_commands_of_the_page_lead_from_plain_texts_to_a_cascade(command, tmp_path, monkeypatch):
    pool, dev, test = (table(ROOT / f"recipes/samples/classifier/{part}.csv") for part in ("train", "dev", "test"))
    truth = {row["text"]: row["label"] for row in pool + dev + test}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    Path("pool.txt").write_text("".join(row["text"] + "\n" for row in pool), encoding="utf-8")
    save(Path("gold.csv"), dev + test)
    save(Path("second.csv"), [row | {"label": "praise"} for row in dev[:5]] + dev[5:])

    page, printed = (ROOT / "docs/guides/label.md").read_text(encoding="utf-8"), {}
    with ChatServer(lambda text: {"label": truth[text]}) as server:
        for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
            if sheet := re.match(r"# correct (\S+),", line):
                rows = table(Path(sheet[1]))
                save(Path(sheet[1]), [row | {"label": truth[row["text"]], "checked": "x"} for row in rows])
                continue
            _, *words = shlex.split(line.replace("$ENDPOINT", server.url))
            status, printed[words[0]], err = command(*words)
            assert status == 0, err

    assert max(Counter(server.texts).values()) == 1
    labelled = lines(Path("reviewed2.jsonl"))
    assert [row["text"] for row in labelled] == [row["text"] for row in pool]
    sources = Counter(row["label_source"].partition(":")[0] for row in labelled)
    assert (sources["person"], sources.keys()) == (100, {"person", "rules", "llm"})
    ranking = [row.split()[0] for row in printed["compare"].splitlines()[1:4]]
    assert (ranking, "tokens" in printed["compare"]) == (["prompt.yaml", "runs/round2", "rules.yaml"], True)
    answers = lines(Path("answers.jsonl"))
    assert {row["label_source"].partition(":")[0] for row in answers} == {"model", "llm"}
    assert sum(row["label"] == row["gold_label"] for row in answers) > 0.85 * len(answers)
    assert "model-labelled" in command("evaluate", "runs/round2", "suggested.jsonl", "--json")[1]
