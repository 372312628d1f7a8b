"""Uploading over plain HTTP."""

from base64 import b64encode
from hashlib import sha256

from tests.support.server import data

PIECE = 256 * 1024


def block_of(content, **fields):
    digest = f"sha256:{sha256(content).hexdigest()}"
    return {"type": "attachment", "digest": digest, "size": len(content), **fields}


def send_piece(source, content, offset, **instead):
    piece = b64encode(content[offset : offset + PIECE]).decode()
    body = {"digest": block_of(content)["digest"], "size": len(content), "offset": offset, "data": piece}
    return source.post("/v1/attachments", body | instead)


def attach(source, content, **fields):
    """The block that shows it."""
    block = block_of(content, **fields)
    for offset in range(0, len(content), PIECE):
        upload = data(send_piece(source, content, offset))
    assert upload["status"] == "stored"
    return block


def download(caller, action, block):
    return caller.get(f"{caller._actions}/{action['id']}/attachments/{block['digest']}")


def plan(resources, word="created"):
    """About 120 bytes for each resource."""
    return "".join(
        f'  # aws_instance.web[{n}] will be {word}\n  + resource "aws_instance" "web" {{\n'
        f'      + ami = "ami-{n * 2654435761 % 2**64:016x}"\n    }}\n'
        for n in range(resources)
    ).encode()
