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
    """A page's `text`, and its POST `forms`: for each, where it goes and its hidden fields."""

    def __init__(self, source):
        super().__init__()
        self.forms, self._words, self._hidden = [], [], {}
        self.feed(source)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self._hidden = {}
            if given.get("method") == "post":
                self.forms.append((given.get("action"), self._hidden))
        elif tag == "input" and given.get("type") == "hidden":
            self._hidden[given["name"]] = given.get("value", "")

    def handle_data(self, data):
        self._words.append(data)


def text_of(response):
    return Html(response.text).text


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


def end_sessions(server, person):
    server.service.database.transact(lambda tx: credentials.revoke_all(tx, person.id, "session"))
