import pytest

from dlmagic.probe.objects import brief
from dlmagic.record.secrets import is_secret_name, mask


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
