"""What providers send beside plain completions, in the shapes that their documentation gives."""

import json
from pathlib import Path

import pytest

import finetune
from tests.chat_server import ChatServer, Sent, completion, fault

YES, KEY = {"label": "yes"}, "0123456789abcdef"
PROMPT = "task: classification\nmodel: tiny\nlabels: {yes: Agrees., no: Does not.}\n"
TEXTS = [f"text {number}" for number in range(100)]
DOWN = {"code": 502, "message": "The provider is down"}
FLAGGED = {"code": 403, "message": "Your input was flagged", "metadata": {"reasons": ["hate"], "flagged_input": "a"}}
TOO_LARGE = fault(400, "'max_tokens' is too large: 9000. This model's maximum context length is 4096 tokens")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompt.yaml").write_text(PROMPT)
    with ChatServer(lambda text: YES) as running:
        yield running


@pytest.fixture
def label(server, command):
    """The report, or else the error."""

    def run(texts, *flags, endpoint=server.url):
        Path("pool.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        words = ["--endpoint", endpoint, "--cache", "cache", "--out", "out.jsonl", "--overwrite", "--json", *flags]
        status, out, errors = command("label", "llm", "prompt.yaml", "pool.jsonl", *words)
        assert status in (0, 2)
        return errors if status else json.loads(out)

    return run


def failed_choice(**fields):
    return Sent(200, {"choices": [{"finish_reason": "error", "message": {"content": '{"la'}, **fields}]})


@pytest.mark.parametrize(
    "error",
    [
        Sent(200, {"error": DOWN}),
        completion("", finish=None, usage={"prompt_tokens": 30, "completion_tokens": 0}),
        Sent(200, {"error": {"code": "server_error", "message": "?"}, "choices": []}),
        Sent(200, completion("").body | {"error": {"code": 429, "message": "Slow down"}}),
        failed_choice(),
        failed_choice(error=DOWN, finish_reason=None),
    ],
)
def test_an_error_inside_200_is_retried_and_never_cached(server, label, error):
    server.script = lambda text: error if text == "b" and server.texts.count("b") < 3 else YES
    assert label("abc", "--retries", "0")["failed"] == 1
    assert (label("abc")["labelled"], server.texts.count("b")) == (3, 3)


def test_an_error_inside_200_that_hits_every_text_stops_at_once(server, label):
    server.script = lambda text: Sent(200, {"error": {"code": 402, "message": "Insufficient credits"}})
    assert "credit" in label(TEXTS) and len(server.texts) == 1


def test_a_402_that_asks_for_a_wait_is_retried(server, label):
    replies = iter([fault(402, "Open requests hold the credit", retry_after="0")])
    server.script = lambda text: next(replies, YES)
    assert label("a")["requests"] == 2


def test_a_null_error_is_none(server, label):
    server.script = lambda text: Sent(200, completion(YES).body | {"error": None})
    assert label("a")["labelled"] == 1


@pytest.mark.parametrize(("counts_tokens", "asked_again"), [(True, ["none", "zero"]), (False, [])])
def test_errors_that_an_earlier_release_cached_are_asked_again_once(server, label, counts_tokens, asked_again):
    script = {
        "good": completion(YES) if counts_tokens else completion(YES, usage=None),
        "prose": completion("It is yes."),
        "none": completion("?", usage=None),
        "zero": completion("?", usage={"prompt_tokens": 30, "completion_tokens": 0}),
    }
    server.script = script.get
    label(script)
    (cache,) = Path("cache").iterdir()
    cache.write_text(cache.read_text().replace(', "version": 2', ""))
    server.texts.clear()
    assert [label(script)["invalid"] for _ in "12"] == [3, 3] and sorted(server.texts) == asked_again


@pytest.mark.parametrize(
    ("refusal", "place"),
    [
        (Sent(403, {"error": FLAGGED}), "a"),
        (Sent(200, {"error": FLAGGED}), "a"),
        (fault(403, "Request blocked: prompt injection patterns detected"), "a"),
        (Sent(403, b"<html>Forbidden</html>"), "b"),
    ],
)
def test_a_403_for_one_text_refuses_that_text(server, label, refusal, place):
    server.script = lambda text: refusal if text == place else YES
    for _ in "12":
        report = label("abcd")
        assert (report["labelled"], report["refused"]) == (3, 1)


@pytest.mark.parametrize(("answered", "requests"), [(0, 1), (2, 7)])
def test_a_403_for_every_text_is_about_the_key(server, label, answered, requests):
    server.script = lambda text: YES if text in TEXTS[:answered] else fault(403, "Forbidden")
    assert "--key-env" in label(TEXTS, "--concurrency", "1") and len(server.texts) == requests


def parts(*content):
    return Sent(200, {"choices": [{"finish_reason": "stop", "message": {"content": content}}]})


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (parts({"type": "text", "text": '{"label":'}, {"type": "text", "text": '"yes"}'}), "labelled"),
        (
            parts({"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": json.dumps(YES)}),
            "labelled",
        ),
        (parts({"type": "refusal", "refusal": "No."}), "refused"),
        (completion(""), "invalid"),
        ('Perhaps {"label": "no"}.\n</think>\n\n{"label": "yes"}', "labelled"),
        ('It says </think>, oddly.</think>```json\n{"label": "yes"}\n```', "labelled"),
        ('<think>{"label": "yes"}', "invalid"),
        (completion('{"la', "model_length"), "cut_off"),
    ],
)
def test_parts_and_reasoning(server, label, reply, outcome):
    server.script = lambda text: reply
    assert label("a")[outcome] == 1
    assert json.loads(Path("out.jsonl").read_text()).get("label") == ("yes" if outcome == "labelled" else None)


@pytest.mark.parametrize("reasoning", ["", "Hm.</think>"])
def test_an_answer_may_quote_the_end_of_reasoning(server, label, reasoning):
    Path("prompt.yaml").write_text("task: ner\nmodel: m\nlabels: [TAG]")
    server.script = lambda text: reasoning + json.dumps({"spans": [{"text": "</think>", "label": "TAG"}]})
    assert label(["a </think> b"])["labelled"] == 1


@pytest.mark.parametrize(
    ("reply", "remedy", "change", "asked_again"),
    [
        (completion("", "length"), "Raise max_tokens", "max_tokens: 4000", 0),
        (TOO_LARGE, "Lower max_tokens", "max_tokens: 20", 6),
        (Sent(403, {"error": FLAGGED}), "Change the prompt", "guidelines: Be kind.", 6),
        ("Sure!", "Change the prompt", "guidelines: JSON alone.", 0),
    ],
)
def test_a_fault_that_hits_every_text_stops_after_a_few(server, label, reply, remedy, change, asked_again):
    server.script = lambda text: YES if change in Path("prompt.yaml").read_text() else reply
    assert remedy in label(TEXTS) and len(server.texts) == 6 and not Path("out.jsonl").exists()
    assert remedy in label(TEXTS) and len(server.texts) == 6 + asked_again
    Path("prompt.yaml").write_text(PROMPT + change)
    assert label(TEXTS)["labelled"] == 100


def test_deleting_the_file_that_the_message_names_asks_anew(server, label):
    server.script = lambda text: "Sure!"
    Path(label(TEXTS).split("delete ")[1].split()[0]).unlink()
    server.script = lambda text: YES
    assert label(TEXTS)["labelled"] == 100


def test_a_prompt_that_never_works_gets_no_score(server):
    server.script = lambda text: completion("", "length")
    with pytest.raises(finetune.UserError, match="6 cut off"):
        finetune.load("prompt.yaml", endpoint=server.url, cache="cache").predict(TEXTS)


def test_a_file_that_starts_with_its_longest_texts_is_labelled(server, label):
    server.script = lambda text: TOO_LARGE if len(text) > 20 else YES
    report = label([text * 9 for text in TEXTS[:20]] + [""] + TEXTS[:3])
    assert [report[key] for key in ("rejected", "labelled", "requests", "cached")] == [20, 3, 23, 0]


def test_one_lucky_answer_does_not_pay_for_all_the_rest(server, label):
    server.script = lambda text: YES if text == TEXTS[0] else completion("", "length")
    assert "None of the last 50 texts" in label(TEXTS)
    assert label(TEXTS)["cut_off"] == 99 and len(server.texts) == 100


def with_context(server, size, **fields):
    """A server that cuts the prompt to its context, and counts a token for every three bytes."""

    def script(text):
        (body,) = (body for body in list(server.bodies) if json.loads(body["messages"][-1]["content"])["text"] == text)
        tokens = sum(len(message["content"].encode()) for message in body["messages"]) // 3
        return Sent(
            200, completion(YES, usage={"prompt_tokens": min(tokens, size), "completion_tokens": 5}).body | fields
        )

    server.bodies.clear()
    server.script = script


@pytest.mark.parametrize("long", ["some word " * 2000, "很长的文字" * 2000], ids=["spaced", "unspaced"])
def test_a_text_that_the_server_cuts_gets_no_label_until_the_context_is_longer(server, label, long):
    texts = ["short", long, long[:1500]]
    with_context(server, 2050)
    assert label(texts)["rejected"] == 1
    with_context(server, 32_768)
    report = label(texts)
    assert (report["labelled"], report["requests"]) == (3, 1)


def test_guidelines_that_ollama_cuts_stop_the_run(server, label):
    Path("prompt.yaml").write_text(f"{PROMPT}guidelines: {'Be fair. ' * 2000}")
    with_context(server, 2050, system_fingerprint="fp_ollama")
    assert "OLLAMA_CONTEXT_LENGTH" in label(TEXTS)
    with_context(server, 300)  # as from a server that does not count a prefix that it has cached
    assert label("ab")["labelled"] == 2


@pytest.mark.parametrize("ending", ["", "/chat/completions"])
@pytest.mark.parametrize(("key", "header"), [(KEY, "api-key"), ("eyJ0.eyJ1.abc", "authorization")])
def test_azures_addresses(server, label, monkeypatch, ending, key, header):
    monkeypatch.setenv("MY_KEY", key)
    address = f"{server.url.removesuffix('/v1')}/openai/deployments/mini{ending}?api-version=2025-01-01-preview"
    assert label("a", "--key-env", "MY_KEY", endpoint=address)["labelled"] == 1
    assert server.paths == ["/openai/deployments/mini/chat/completions?api-version=2025-01-01-preview"]
    assert [name for name, value in server.headers[0].items() if key in value] == [header]


@pytest.mark.parametrize("query", [f"key={KEY}", f"api-version=1&key={KEY}", f"key={KEY}?api-version=1"])
def test_no_other_query_is_taken(server, label, query):
    errors = label("a", endpoint=f"{server.url}?{query}")
    assert "--key-env" in errors and KEY not in errors and not server.texts
