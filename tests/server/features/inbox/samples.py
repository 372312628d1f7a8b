"""Requests that use everything an Action can hold."""

REGIONS = [{"id": "eu", "label": "Europe"}, {"id": "us", "label": "Americas"}, {"id": "ap", "label": "Asia"}]
PLANS = [{"id": f"plan {number}", "label": f"Plan {number}"} for number in range(1, 6)]

QUESTIONS = {
    "boolean": {"label": "Go ahead?", "true_label": "Go", "false_label": "Stop"},
    "single_choice": {"label": "Which plan?", "options": PLANS},
    "multi_choice": {"label": "Which regions?", "options": REGIONS, "max_selections": 2},
    "text": {"label": "Release note", "multiline": True, "max_length": 20},
    "integer": {"label": "Replicas", "min": 2, "max": 20, "step": 2},
    "number": {"label": "Traffic share", "min": 0, "max": 1, "step": 0.1, "unit": "of all"},
    "rating": {"label": "Confidence", "low_label": "a guess", "high_label": "certain"},
}
QUESTIONS = {kind: {"type": kind, **question} for kind, question in QUESTIONS.items()}
QUESTIONS["form"] = {
    "type": "form",
    "label": "Rollout settings",
    "fields": [
        *({"id": kind, **question} for kind, question in QUESTIONS.items()),
        {"id": "page on-call", "type": "boolean", "label": "Page on-call?", "required": False},
    ],
}

DIFF = """\
--- a/deploy/checkout.yaml
+++ b/deploy/checkout.yaml
@@ -14,4 +14,4 @@ spec:
-  replicas: 6
+  replicas: 8
   containers:
     - name: checkout
-      image: checkout:2.13.4
+      image: checkout:2.14.0
"""

DEPLOY = {
    "title": "Deploy checkout 2.14.0 to production?",
    "priority": "high",
    "description": "Retries card payments that time out, **with the same idempotency key**. It has run on "
    "staging since Tuesday; see the [release notes](https://git.example.com/checkout/releases/2.14.0).",
    "subject": {"image": "checkout@sha256:9f2c41d7e0b8a356", "cluster": "prod-eu-1", "replicas": 8},
    "options": [
        {"id": "approve", "label": "Approve", "style": "primary"},
        {"id": "reject", "label": "Reject", "style": "destructive"},
    ],
    "context": [
        {"type": "diff", "title": "Manifest", "content": DIFF},
        {
            "type": "metrics",
            "title": "Canary, last 30 minutes",
            "items": [
                {"label": "Errors", "value": 0.02, "unit": "%"},
                {"label": "Latency, p99", "value": 184, "unit": "ms"},
                {"label": "Payments", "value": "12,408"},
            ],
        },
    ],
    "dedupe_key": "checkout-production",
    "expires_in": 4 * 3600,
}

EVERYTHING = DEPLOY | {
    "description": DEPLOY["description"] + "\n\n## Checks\n- `pytest`: passed\n- migrations: *none*\n"
    "\n| Suite | Time |\n|---|--:|\n| unit | 41 s |\n"
    "\n> Frozen from Friday.\n\n```sql\nSELECT count(*) FROM payments; -- before\n```",
    "open_url": "https://ci.example.com/runs/8841",
    "decision_class": "production-deploy",
    "requested_by": "developer@example.com",
    "on_expire": {"type": "resolve", "response": {"type": "single_choice", "value": "reject"}},
    "decision_context": {
        "reason": "Timed-out payments are lost today.",
        "current_state": "2.13.4 on six replicas.",
        "proposed_change": "A rolling update to 2.14.0.",
        "expected_effect": "Fewer failed checkouts.",
        "affected_scope": ["checkout", "payments"],
        "risk_level": "medium",
        "risk_summary": "A retry adds load on the card gateway.",
        "reversibility": "reversible",
        "rollback_plan": "Run the pipeline again at 2.13.4; it takes two minutes.",
    },
    "context": [
        *DEPLOY["context"],
        {"type": "command", "content": 'kubectl apply -f deploy/checkout.yaml --context "$CLUSTER"'},
        {
            "type": "code",
            "language": "python",
            "content": 'def charge(order, tries=3):\n    # One key for all.\n    return pay(f"o-{order}")',
        },
        {"type": "logs", "content": "12:01:07 canary started\n12:31:07 canary healthy\n"},
        {"type": "json", "title": "Flags", "value": {"retry_payments": True, "limit": 3}},
        {"type": "key_value", "items": {"branch": "main", "commits": 14, "hotfix": False}},
        {"type": "links", "items": [{"label": "Dashboard", "url": "https://graphs.example.com/checkout"}]},
    ],
    "metadata": {"run": "https://ci.example.com/runs/8841", "queue_seconds": 12},
}


def path_of(action):
    return f"/actions/{action['id']}"
