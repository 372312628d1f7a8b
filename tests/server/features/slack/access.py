# No tokens, so nothing is sent to Slack.
BODIES = {
    "PUT /v1/admin/slack": {"bot_token": "none", "app_token": "none"},
    "POST /admin/slack": {"bot_token": "none", "app_token": "none"},
    "PUT */slack-channel": {"channel": "deploys"},
    "POST /admin/slack/channels": {"channel": "deploys"},
}
