"""Golden values. Stored Actions and signed receipts hold these hashes, so they must never change."""

from hashlib import sha256

from askonce.protocol.canonical import action_fingerprint, canonical_json, content_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.decoding import decode_body

SENT = r"""{
    "title": "Ship é\u2028 \"42\"?\n", "priority": "normal", "description": "", "context": [],
    "subject": {"😀": 1, "\uffff": 2,
        "b": [1.0, 1e21, 1e-7, -0.0, 123456789012345678901234567890], "a": null},
    "interaction": {"type": "form", "label": "L", "fields": [
        {"type": "rating", "id": "r", "label": "R", "min": 1, "required": true},
        {"type": "single_choice", "id": "c", "label": "C", "options": [{"label": "A", "id": "a"}]}]},
    "gate": {"key": "k", "attempt": 1}
}"""
CANONICAL = (
    '{"gate":{"key":"k"},"interaction":{"fields":[{"id":"r","label":"R","type":"rating"},'
    '{"id":"c","label":"C","options":[{"id":"a","label":"A","style":"default"}],"type":"single_choice"}],'
    '"label":"L","type":"form"},'
    '"subject":{"a":null,"b":[1.0,1e21,1e-7,-0.0,123456789012345678901234567890],"\uffff":2,"😀":1},'
    '"title":"Ship é\u2028 \\"42\\"?\\n"}'
).encode()


def test_the_content_fingerprint_hashes_this_form():
    content = decode_body(SENT.encode(), Content)
    assert canonical_json(content) == CANONICAL
    assert content_fingerprint(content) == "sha256:" + sha256(CANONICAL).hexdigest()


def test_the_fingerprint_hashes_the_id_the_version_and_the_content_fingerprint():
    form = b'{"action_id":"act_1","action_version":2,"content_fingerprint":"sha256:00"}'
    assert action_fingerprint("act_1", 2, "sha256:00") == "sha256:" + sha256(form).hexdigest()
