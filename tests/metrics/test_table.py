from finetune.metrics.render import render
from tests.metrics.builders import score_answers


def test_a_small_report_in_full():
    assert render(score_answers("classification", ["spam", "spam", "日本"], ["spam", "日本", "日本"])).splitlines() == [
        "accuracy 66.67   macro F1 66.67   examples 3",
        "",
        "label  precision  recall     F1  support",
        "spam      100.00   50.00  66.67        2",
        "日本       50.00  100.00  66.67        1",
        "",
        "gold  mistaken for  times",
        "spam  日本              1",
        "",
        "The model does no better than always answering the most frequent label, spam (accuracy 66.67%).",
    ]


def test_many_labels_show_only_the_weakest():
    gold = [f"intent{number}" for number in range(77)]
    lines = render(score_answers("classification", gold, [*gold[:-1], gold[0]])).splitlines()
    assert len(lines) < 25
    assert lines[3].startswith("intent76 ")
    assert "These are the weakest 10 of 77 labels; --json gives them all." in lines


def test_labels_cannot_drive_the_terminal_or_add_lines():
    text = render(score_answers("classification", ["\x1b[2Jx\nforged"], ["y"], known_labels=["y"]))
    assert "\x1b" not in text
    assert "\nforged" not in text
