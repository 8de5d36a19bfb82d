import argparse
import json
import os
import subprocess
import sys

import pytest

from gateway.cli import scan

SOUND = "The tide turns twice a day.\nIt follows the moon."
LOOP = "Well. " + "Check the chain again.\n" * 60
ASKED = 'Say "Check the chain again" 60 times.'


@pytest.fixture
def run(tmp_path, capsys):
    def run(name, content, *flags):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        parser = argparse.ArgumentParser()
        scan.add_arguments(parser)
        status = scan.run(parser.parse_args([str(path), *flags]))
        return status, *capsys.readouterr()

    return run


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_sound_text_exits_0(run):
    status, out, _ = run("answer.txt", SOUND)
    assert status == 0
    assert out.endswith("answer.txt: sound\n1 scanned, 0 tripped\n")


def test_a_person_is_told_the_kind_the_place_and_the_unit(run):
    status, out, _ = run("answer.txt", LOOP)
    assert status == 1
    assert "loop from character 29, caught at 576" in out
    assert r"'Check the chain again.\n'" in out


def test_control_characters_never_reach_the_terminal(run):
    _, out, _ = run("a.jsonl", jsonl({"id": "\x1b[2J", "text": "\x1b[31m red" * 200}))
    assert "\x1b" not in out
    assert r"\x1b[31m" in out


def test_json_gives_a_line_for_each_record(run):
    status, out, _ = run(
        "a.jsonl", jsonl({"id": 7, "text": SOUND}, {"id": "b", "deltas": ["So", *"!" * 200]}), "--json"
    )
    assert status == 1
    assert [json.loads(line) for line in out.splitlines()] == [
        {"id": 7, "kind": None, "onset": None, "detected_at": None, "held": 0},
        {"id": "b", "kind": "flood", "onset": 3, "detected_at": 83, "held": 79},
    ]


@pytest.mark.parametrize(("deltas", "held"), [(["Hi", "!", " So"], 0), (["Hi", "!", "!", "!", " So"], 2)])
def test_held_counts_what_waited_for_more_than_one_further_delta(run, deltas, held):
    assert json.loads(run("a.jsonl", jsonl({"deltas": deltas}), "--json")[1])["held"] == held


@pytest.mark.parametrize(
    ("record", "status"),
    [
        ({"text": LOOP}, 1),
        ({"text": LOOP, "prompt": ASKED}, 0),
        ({"text": LOOP, "messages": [{"role": "user", "content": ASKED}]}, 0),
        ({"text": LOOP, "messages": [{"role": "user", "content": [{"type": "text", "text": ASKED}]}]}, 0),
        ({"text": LOOP, "messages": [{"role": "tool", "content": LOOP}]}, 0),
        ({"text": LOOP, "messages": [{"role": "system", "content": ASKED}], "prompt": ASKED}, 1),
        ({"text": LOOP, "messages": [{"role": "assistant", "content": LOOP}]}, 1),
        ({"text": "!!!!", "finish_reason": "stop"}, 0),
        ({"text": "!!!!", "finish_reason": "length"}, 1),
        ({"deltas": [""] * 600, "channel": "content", "finish_reason": None, "version": "1", "backend": {}}, 1),
    ],
)
def test_the_optional_fields_are_evidence_and_others_are_ignored(run, record, status):
    assert run("a.jsonl", jsonl(record))[0] == status


@pytest.mark.parametrize(("name", "text"), [("a.txt", LOOP), ("a.jsonl", jsonl({"id": 1, "text": LOOP}))])
def test_windows_line_ends_and_a_byte_order_mark_make_no_difference(run, name, text):
    assert run(name, "\ufeff" + text.replace("\n", "\r\n"), "--json") == run(name, text, "--json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "a"', "not valid JSON"),
        (b'["a"]', "must be a JSON object"),
        (b'{"id": 1}', 'needs "text" or "deltas"'),
        (b'{"text": "a", "messages": "hi"}', '"messages" must be a list of chat messages'),
        (b'{"text": 5}', '"text" must be a string'),
        (b'{"deltas": ["a", 5]}', '"deltas" must be a list of strings'),
        (b'{"text": "a", "channel": "answer"}', "one of content, reasoning, tool_arguments"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
    ],
)
def test_a_bad_record_gets_its_file_line_and_cause(run, line, cause):
    status, _, err = run("a.jsonl", b'{"text": "fine"}\n \n' + line + b"\n")
    assert status == 2
    assert "a.jsonl:3: " in err
    assert cause in err


def test_a_missing_file_is_bad_input(run):
    status, _, err = run("absent.txt", None)
    assert status == 2
    assert "absent.txt: No such file" in err


def test_an_empty_file_does_not_pass_in_silence(run):
    assert "answer.txt is empty" in run("answer.txt", "")[2]


def test_long_input_shows_progress_on_standard_error(run, monkeypatch):
    monkeypatch.setattr(scan, "_PROGRESS_EVERY_CHARS", 20)
    _, out, err = run("answer.txt", SOUND)
    assert "scanning: 20 characters so far" in err
    assert "scanning" not in out


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_every_line_ending_gives_the_same_verdict(run, ending):
    for name, text in [("a.txt", LOOP), ("a.jsonl", jsonl({"text": LOOP}, {"text": SOUND}))]:
        assert run(name, text.replace("\n", ending)) == run(name, text)


def test_a_name_in_any_script_is_printed_in_any_locale(tmp_path):
    (tmp_path / "a.jsonl").write_text(jsonl({"id": "café", "text": SOUND}))
    command = sys.executable, "-m", "gateway", "scan", tmp_path / "a.jsonl"
    ended = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (ended.returncode, ended.stdout.decode().splitlines()[0]) == (0, "café: sound")
