"""`show` puts a small text in the request and uploads a large one, the same in Python and JavaScript."""

import io
import json
from itertools import cycle

import pytest

from askonce import ApiError
from tests.client.test_javascript import node
from tests.support.attachments import block_of, download, plan
from tests.support.lossy_proxy import Fault
from tests.support.server import Caller

PLAN = plan(6000)


@pytest.fixture
def losing(proxy):
    faults = cycle([Fault.DROP_RESPONSE, None, Fault.BAD_GATEWAY, None, Fault.CUT_RESPONSE, None])
    proxy.choose = lambda request: next(faults)


def stored(box, block):
    source = Caller(box.url, box.key)
    return download(source, source.ask(context=[block]), block).content


def test_a_large_file_arrives_whole_though_answers_are_lost(box, client, losing, tmp_path):
    (path := tmp_path / "plan.txt").write_bytes(PLAN)
    assert (block := client.show(path)) == block_of(PLAN, title="plan.txt")
    assert stored(box, block) == PLAN


def test_a_file_that_the_server_has_is_not_sent_again(client, proxy):
    client.show(PLAN)
    before = len(proxy.seen)
    assert client.show(io.BytesIO(PLAN), kind="diff") == block_of(PLAN, language="diff")
    assert [len(seen.body) < 200 for seen in proxy.seen[before:]] == [True]


def test_it_goes_in_the_request_only_if_it_fits_as_json(client):
    assert client.show(b"\xef\xbb\xbfa\xff", kind="logs") == {"type": "logs", "content": "a\\xff"}
    assert client.show(b"", room=0) == {"type": "code", "content": ""}
    assert client.show(b"\n" * 300_000)["type"] == client.show(b"a", room=0)["type"] == "attachment"


def test_what_cannot_be_shown_is_refused_before_any_request(client, proxy):
    refused = [(b"x" * (32 * 2**20 + 1), "over 32 MiB.*--pin"), (b"PK\0", "binary.*--pin"), ("a.txt", "Path")]
    for content, cause in refused:
        with pytest.raises(ApiError, match=cause):
            client.show(content)
    assert proxy.seen == []


def test_javascript_does_the_same(box, proxy, losing, tmp_path):
    (path := tmp_path / "plan.txt").write_bytes(content := PLAN + b"\xff")
    script = """
        import { readFileSync } from "node:fs";
        import { Client } from "askonce";
        const client = new Client({ retry: { firstPause: 0.005, maxPause: 0.02 } });
        const texts = [readFileSync(process.env.FILE), "\\u00e9", "x".repeat(2 ** 25 + 1), "PK\\0"];
        const shown = texts.map((text) => client.show(text, { title: "T" }).catch((error) => error.message));
        console.log(JSON.stringify(await Promise.all(shown)));
    """
    said = node("--input-type=module", "--eval", script, ASKONCE_URL=proxy.url, FILE=str(path))
    large, small, *refusals = json.loads(said)
    assert (large, small) == (block_of(content, title="T"), {"type": "code", "content": "é", "title": "T"})
    assert stored(box, large) == content
    assert ["--pin" in refusal for refusal in refusals] == [True, True]
