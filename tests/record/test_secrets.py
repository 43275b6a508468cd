import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmagic.introspect.objects import brief
from dlmagic.record.faults import Error, Frame
from dlmagic.record.model import Finding, Loader, Run, Worker
from dlmagic.record.secrets import is_secret_name, mask
from tests.record.secret_samples import ORDINARY, ORDINARY_OTHER, OTHER, PYTHON, RANDOM, TOKENS

FAKE = "fake0fake0fake0fake0fake"
PIECES = [*"\"'\\ \n=:;,()[]{}@/#!-f", *"password token KEY login( --token %env a://b Bearer x-api-key".split(), FAKE]


@pytest.mark.parametrize(
    "name", ["password", "HF_TOKEN", "token", "aws_secret_access_key", "apiKey", "X-Api-Key", "_auth"]
)
def test_secret_names(name):
    assert is_secret_name(name)
    assert "hunter2" not in brief("hunter2", name) + brief({"outer": {name: "hunter2"}})


@pytest.mark.parametrize("name", ["tokens", "tokenizer", "pad_token", "token_ids", "key", "author"])
def test_everyday_names(name):
    assert brief("plain", name) == "'plain'"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://me:hunter2@db/x", "postgres://***@db/x"),
        ("https://h/a.tar?X-Amz-Signature=abc&n=1", "https://h/a.tar?X-Amz-Signature=***&n=1"),
        ('connect(user="me", password="hunter2")', 'connect(user="me", password="***")'),
        ("os.environ['HF_TOKEN'] = 'hf_abc'", "os.environ['HF_TOKEN'] = '***'"),
        ("Authorization: Bearer abcdefgh1234", "Authorization: Bearer ***"),
    ],
)
def test_credentials_in_text(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize("text", PYTHON + OTHER)
@pytest.mark.parametrize("secret", ["swordfish", FAKE])
def test_a_marked_value_is_masked(text, secret):
    masked = mask(text.replace("SECRET", secret))
    assert secret not in masked and "***" in masked


@pytest.mark.parametrize("text", RANDOM)
def test_a_value_that_is_half_marked_is_masked_if_it_looks_random(text):
    assert FAKE not in mask(text.replace("SECRET", FAKE))
    assert mask(text.replace("SECRET", "word")) == text.replace("SECRET", "word")


@pytest.mark.parametrize("token", TOKENS)
def test_a_vendors_token_is_masked_wherever_it_stands(token):
    for text in ("{}", "401 for {}, sorry", "x = ['{}']", "'line\\n{}'"):
        assert mask(text.format(token)) == text.format("***")


def test_a_private_key_is_masked_however_it_is_written():
    lines = ["-----BEGIN " + "PRIVATE KEY-----", "X" * 64, "X" * 64, "XXXX", "-----END " + "PRIVATE KEY-----"]
    key = "\n".join(lines)
    for code in (f'"""{key}"""', repr(key), "(" + "\n".join(repr(f"{line}\n") for line in lines) + ")"):
        assert ast.literal_eval(mask(code)).split("\n")[:5] == [lines[0], "***", "***", "***", lines[-1]]
    assert "X" not in mask(key[:80])


@pytest.mark.parametrize("text", ORDINARY + ORDINARY_OTHER)
def test_ordinary_text_is_untouched(text):
    assert mask(text) == text


@given(st.lists(st.sampled_from(PYTHON + ORDINARY), max_size=6), st.text("abcXYZ019_+-", min_size=4))
def test_masked_code_is_valid_and_loses_only_its_secrets(statements, rest):
    filled = [statement.replace("SECRET", f"fake{rest}") for statement in statements]
    masked = mask("\n".join(filled))
    assert len(ast.parse(masked).body) == len(ast.parse("\n".join(filled)).body)
    assert "fake" not in masked and all(statement in masked for statement in statements if statement in ORDINARY)


@given(st.lists(st.sampled_from(PIECES + TOKENS), max_size=30).map("".join))
def test_masking_again_changes_nothing(text):
    assert mask(mask(text)) == mask(text)


def test_every_string_of_a_saved_run_is_masked_and_a_known_value_also_where_it_is_bare(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "fake-1-from-the-environment")
    monkeypatch.setenv("DB_PASSWORD", "failed")
    frame = Frame(source='login("fake-2-of-a-call")', locals={"password": "'fake'", "token": "None"})
    worker = Worker(stdout="fake-2-of-a-call\n", stderr="\x1b[1mpassword\x1b[0m='fake'")
    finding = Finding(title=TOKENS[0], evidence={"rows": [{"api_key": ["fake"], TOKENS[1]: 3}]})
    error = Error("KeyError", "fake-1-from-the-environment", frames=[frame])
    run = Run(status="failed", error=error, loaders=[Loader(workers=[worker])], findings=[finding])
    run.save(tmp_path / "run.json")
    saved = (tmp_path / "run.json").read_text()
    assert "fake" not in saved and "xxx" not in saved and json.loads(saved) == run.to_dict()
    assert run.to_dict()["status"] == "failed"
    assert run.to_dict()["error"]["frames"][0]["locals"] == {"password": "***", "token": "None"}
    assert run.findings[0].title == TOKENS[0]
