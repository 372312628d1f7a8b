"""Using the pages over plain HTTP, as a browser without JavaScript would."""

from html.parser import HTMLParser

import httpx2

from askonce.server.core import credentials
from askonce.server.http.pages.cookies import SESSION, cookie_name


def new_session(server, person):
    """The name and value of a session cookie, without the cost of hashing a password."""
    secret = server.service.database.transact(
        lambda tx: credentials.issue(tx, "session", person.id, tx.now_ms())
    )
    return cookie_name(server.service.settings, SESSION), secret


class Html(HTMLParser):
    """A page's `text`, and its POST `forms`: for each, where it goes and its hidden fields.

    `problems` are those beside its controls, by id. By action, `entries` is what the controls of the first
    form that goes there hold, and `sent` is all that a browser would send with it.
    """

    def __init__(self, source):
        super().__init__()
        self.forms, self.problems, self.entries, self.sent = [], {}, {}, {}
        self._words, self._hidden, self._entries, self._sent, self._open = [], {}, {}, {}, {}
        self.feed(source)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, kind = given.get("name"), given.get("type")
        self._open[tag] = given, len(self._words)
        if tag == "form":
            self._hidden, self._entries, self._sent = {}, {}, {}
            if given.get("method") == "post":
                self.forms.append((given.get("action"), self._hidden))
                self.entries.setdefault(given.get("action"), self._entries)
                self.sent.setdefault(given.get("action"), self._sent)
        elif tag == "input" and kind == "hidden":
            self._hidden[name] = given.get("value", "")
            self._sent.setdefault(name, []).append(given.get("value", ""))
        elif tag == "input" and name and (kind not in ("checkbox", "radio") or "checked" in given):
            self._enter(name, [*self._entries.get(name, []), given.get("value", "")])
        elif tag == "option" and "select" in self._open:
            name = self._open["select"][0]["name"]
            if "selected" in given or name not in self._entries:
                self._enter(name, [given["value"]])

    def handle_endtag(self, tag):
        given, start = self._open.pop(tag, ({}, 0))
        if tag == "textarea":
            self._enter(given.get("name"), ["".join(self._words[start:]).removeprefix("\n")])
        elif given.get("class") == "problem":
            self.problems[given["id"].removesuffix("-problem")] = "".join(self._words[start:])

    def handle_data(self, data):
        if "template" not in self._open:
            self._words.append(data)

    def _enter(self, name, values):
        self._entries[name] = self._sent[name] = values


def text_of(response):
    return Html(response.text).text


def form_names(response):
    """The `name` that each of the page's POST forms was given."""
    return [fields["_form"].partition(" ")[2] for _, fields in Html(response.text).forms]


def hidden_fields(response, action=None):
    """Those of the page's first POST form, or of the first that goes to `action`."""
    found = [fields for path, fields in Html(response.text).forms if action in (None, path)]
    assert found, f"no form that goes to {action}: {text_of(response)}"
    return found[0]


class Visitor(httpx2.Client):
    """Keeps cookies and follows redirects. Signed in as `person`, if one is given."""

    def __init__(self, server, person=None):
        super().__init__(
            base_url=server.url, follow_redirects=True, timeout=60, trust_env=False, verify=False
        )
        if person:
            self.cookies.set(*new_session(server, person), domain="127.0.0.1")

    def submit(self, page, action, /, **fields):
        """Send the form that goes to `action` from `page`, which is a path or a response."""
        page = self.get(page) if isinstance(page, str) else page
        return self.post(
            action, data=hidden_fields(page, action) | fields, headers={"Referer": str(page.url)}
        )

    def fill(self, page, action, /, **fields):
        """Like `submit`, but the controls that `fields` leave out send what the page put in them."""
        page = self.get(page) if isinstance(page, str) else page
        sent = Html(page.text).sent
        assert action in sent, f"no form that goes to {action}: {text_of(page)}"
        return self.post(action, data=sent[action] | fields, headers={"Referer": str(page.url)})


def end_sessions(server, person):
    server.service.database.transact(lambda tx: credentials.revoke_all(tx, person.id, "session"))
