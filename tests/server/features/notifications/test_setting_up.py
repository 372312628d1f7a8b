"""Mail and HTTP endpoints work at the first try, or the message names the real cause."""

import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.pages import Html, Visitor, text_of
from tests.support.programs import free_port
from tests.support.receiver import MailServer, Receiver, self_signed
from tests.support.server import message

ALL = "/admin/destinations"
USER, PASSWORD = MailServer.LOGIN


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Nothing here depends on the engine."""
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "localhost.pem"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(pem))
        yield self_signed(pem)


@pytest.fixture
def provider(trusted):
    with MailServer(starttls=trusted) as provider:
        yield provider


@pytest.fixture
def add(server, admin):
    with Visitor(server, admin) as boss:
        yield lambda kind, **typed: boss.fill(f"{ALL}?kind={kind}", ALL, test="yes", **typed)


def settings_of(provider):
    login = {"user": USER, "password": PASSWORD, "sender": "Approvals <askonce@example.com>"}
    return {"host": "localhost", "port": str(provider.port), "recipients": "ann+x@example.com", **login}


def test_mail_goes_over_starttls_with_a_password(add, provider, source):
    typed = {
        "host": f" LocalHost:{provider.port}",
        "port": "",
        "recipients": "ann+x@example.com; bob@example.com,",
    }
    assert "which took the test message" in text_of(add("mail", **settings_of(provider) | typed))
    source.ask()
    assert [(one.sender, one.recipients, one["Subject"]) for one in provider.wait_for(4)[2:]] == [
        (USER, [to], "Ship build 42?") for to in ("ann+x@example.com", "bob@example.com")
    ]


def test_mail_goes_over_tls_from_the_start(add, trusted):
    with MailServer(tls=trusted) as provider:
        add("mail", **settings_of(provider) | {"security": "ssl", "user": "", "password": ""})
    assert [one["Subject"] for one in provider.received] == ["A test from askonce"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"password": "wrong"}, "refused the user name or the password (SMTP 535)"),
        ({"user": "", "password": ""}, "wants STARTTLS, or a user name and a password"),
        ({"security": "insecure"}, "it may want STARTTLS first"),
        ({"security": "ssl"}, "that port may not speak TLS"),
        ({"host": "127.0.0.1"}, "certificate is for another host name"),
        ({"recipients": "gone@example.com"}, "refused the recipient gone@example.com (SMTP 550)"),
    ],
)
def test_a_failed_mail_names_its_cause_and_keeps_the_form(add, admin, provider, mistake, cause):
    typed = settings_of(provider) | mistake
    page = Html(add("mail", **typed).text)
    assert cause in page.text
    assert {name: page.entries[ALL][name][0] for name in typed} == typed | {"password": ""}
    assert admin.destinations() == provider.received == []


def test_a_closed_port_a_bad_certificate_and_no_tls_are_told_apart(add, mail, tmp_path):
    stranger = self_signed(tmp_path / "stranger.pem")
    with MailServer(starttls=stranger) as provider, Receiver((401, {}), tls=stranger) as endpoint:
        assert "not from a trusted authority" in text_of(add("mail", **settings_of(provider)))
        assert "not from a trusted authority" in text_of(
            add("http", url=f"https://localhost:{endpoint.port}")
        )
    assert "nothing listens on that port" in text_of(add("mail", **settings_of(mail) | {"port": free_port()}))
    assert "nothing listens on that port" in text_of(add("http", url=f"http://127.0.0.1:{free_port()}"))
    assert "does not offer STARTTLS" in text_of(add("mail", **settings_of(mail)))
    with Receiver(401) as endpoint:
        assert "HTTP 401. It refused the token" in text_of(add("http", url=endpoint.url))
        assert "may not speak TLS" in text_of(add("http", url=f"https://{endpoint.address}"))


def test_every_mistake_in_the_mail_form_stands_beside_its_field(add):
    typed = {
        "host": "my server",
        "port": "5,87",
        "user": "me",
        "recipients": "ann@example.com bob.example.com",
    }
    problems = Html(add("mail", **typed).text).problems
    assert problems.keys() == {"host", "port", "password", "sender", "recipients"}
    assert problems["recipients"] == "“bob.example.com” is not an email address."


@pytest.mark.parametrize("authorization", ["", "Bearer a+b/c="])
def test_an_endpoint_is_posted_to_at_the_address_as_typed(add, receiver, authorization):
    path = "/hook/a%2Fb?token=x%2By&format=full&verify=no"
    add("http", url=f"HTTP://{receiver.address}{path}#part", authorization=authorization)
    [request] = receiver.received
    assert (request.path, request.headers.get("Authorization", "")) == (path, authorization)
    assert request.json["title"] == "A test from askonce"


def test_a_double_click_sends_one_test(server, admin, receiver):
    with Visitor(server, admin) as boss:
        form = boss.get(f"{ALL}?kind=http")
        for _ in range(2):
            assert "took the test" in text_of(boss.fill(form, ALL, url=receiver.url, test="yes"))
    assert len(receiver.received) == len(admin.destinations()) == 1


def test_mail_without_a_sender_comes_from_the_user(admin, provider):
    login = "askonce%40example.com:p%40ss%2Fw%3Ard%20%2B%2541%23%3F%26"
    admin.add(f"mailtos://{login}@localhost:{provider.port}?to=ann@example.com", test_first=True)
    assert provider.received[0].sender == USER


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mailto://127.0.0.1?to=ann@example.com", "needs the sender's address"),
        (
            "mailto://127.0.0.1?from=a@example.com&to=ann@example.com,bob@example..com",
            "“bob@example..com” is not an email",
        ),
        ("mailto://127.0.0.1?from=a@example.com&cc=bob.example.com", "“bob.example.com” is not an email"),
        ("smtp://127.0.0.1", "must begin with mailtos://"),
        ("127.0.0.1/s3cret", "must begin with its service"),
        ("slak://s3cret", "“slak”, which is no service"),
        ("slack://s3cret", "looks like slack://{token_a}/{token_b}/{token_c}"),
        ("https://hooks.slack.com/services/s3cret", "is not a whole Slack webhook address"),
        ("ntfys://127.0.0.1/?mode=private", "names no topic"),
        ("http://127.0.0.1/hook//s3cret", "two slashes in a row"),
        ("http://127.0.0.1/hook;token=s3cret", "a semicolon in its path"),
        ("http://127.0.0.1/hook?s3cret=a&s3cret=b", "the same parameter twice"),
        ("http://127.0.0.1/hook?token=s3cret+", "ends with a space"),
        ("http://127.0.0.1/hook?token=s3cret%FF", "is not UTF-8"),
    ],
)
def test_a_url_that_cannot_work_is_refused_by_its_cause(admin, url, cause):
    answer = admin.write("POST", "/v1/admin/destinations", {"url": url})
    assert (answer.status_code, "s3cret" in answer.text) == (422, False)
    assert cause in message(answer)
