"""Setting a Source's rules."""

import json

from tests.support.server import unique

SMALL = 'decision_class == "refund" && subject.cents > 0 && subject.cents <= 5000'


def rule(name, when, then, more="", **keys):
    keys = {"name": name, "when": when, "then": then, **keys}
    return "".join(
        ["[[rule]]\n", *(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()), more, "\n"]
    )


def set_rules(admin, source, *rules, **fields):
    body = {"text": "".join(rules), **fields}
    return admin.request("PUT", f"/v1/admin/sources/{source.id}/rules", body, key=unique("key"))


def refund(source, cents, **fields):
    return source.ask(decision_class="refund", subject={"cents": cents}, **fields)
