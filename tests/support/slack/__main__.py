"""Run the stand-in, with a page on which to read its channel and to click as one of its members."""

import argparse
import asyncio
import threading
from contextlib import suppress
from urllib.parse import parse_qsl

from jinja2 import Template
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Route

from tests.support.slack.blocks import buttons, read
from tests.support.slack.server import StandIn
from tests.support.slack.workspace import APP_TOKEN, BOT_TOKEN

_PAGE = Template(
    """<!doctype html><meta name="viewport" content="width=device-width"><title>Stand-in</title>
<body style="font-family: sans-serif; max-width: 45em; margin: auto; padding: 1em">
<h1>#{{ channel.name }}</h1>
<p>You are {% for one in slack.members.values() %}
  {% if one == member %}<b>@{{ one.name }}</b>{% else %}<a href="/{{ one.id }}">@{{ one.name }}</a>{% endif %}
{% endfor %}. Sockets open: {{ slack.sockets|length }}. <a href="">Reload</a> to see what is new.
{% for one in slack.ephemerals[member.id][-1:] %}<p><i>Only visible to you: {{ read(one) }}</i>{% endfor %}
{% if member.id in slack.views %}
<form method="post"><input name="reason" placeholder="Reason"> <button>Send the rejection</button></form>
{% endif %}
<form method="post"><input name="command" placeholder="/askonce link CODE"> <button>Send</button></form>
{% for message in slack.messages[channel.id]|reverse %}
<hr><pre style="white-space: pre-wrap">{{ read(message) }}</pre>
<form method="post"><input type="hidden" name="ts" value="{{ message.ts }}">
{% for label in buttons(message) %}<button name="label" value="{{ label }}">{{ label }}</button> {% endfor %}
</form>
{% endfor %}""",
    autoescape=True,
)


def with_page(port=0):
    async def page(request):
        member = slack.members.get(request.path_params["member"], first)
        if request.method == "GET":
            return HTMLResponse(
                _PAGE.render(slack=slack, channel=channel, member=member, read=read, buttons=buttons)
            )
        form = dict(parse_qsl((await request.body()).decode(), keep_blank_values=True))
        await asyncio.to_thread(_act, slack, channel, member, form)
        await asyncio.sleep(0.3)  # For the message's update, which follows the acknowledgement.
        return RedirectResponse(request.url.path, 303)

    slack = StandIn(port, [Route("/{member:path}", page, methods=["GET", "POST"])])
    channel, first = slack.add_channel("approvals"), slack.add_member("first")
    slack.add_member("second")
    slack.add_member("guest", is_restricted=True)
    return slack


def _act(slack, channel, member, form):
    said = []
    try:
        if "command" in form:
            said = [slack.command(member, form["command"].strip().removeprefix("/askonce"))]
        elif "reason" in form:
            said = slack.submit(member, form["reason"])
        else:
            [message] = [one for one in slack.messages[channel["id"]] if one["ts"] == form["ts"]]
            slack.deliver(slack.click_on(member, message, form["label"]))
    except (IndexError, TimeoutError):
        said = ["The app did not respond."]
    except KeyError:
        said = ["That is no longer there."]
    slack.ephemerals[member["id"]] += [{"text": text} for text in said]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8643)
    with with_page(parser.parse_args().port) as running, suppress(KeyboardInterrupt):
        print(f"Read and click at {running.url}\nASKONCE_SLACK_API_URL={running.api_url}")
        print(f"Bot token: {BOT_TOKEN}\nApp-level token: {APP_TOKEN}\nChannel: #approvals", flush=True)
        threading.Event().wait()
