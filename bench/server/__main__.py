import argparse
from importlib import import_module

from bench.server.rig import ENGINES

PARTS = (
    "writes",
    "peers",
    "polls",
    "neighbours",
    "pooler",
    "webhooks",
    "destinations",
    "interfaces",
    "pages",
    "lists",
    "scale",
    "watches",
    "claims",
    "attachments",
    "chain",
    "agents",
    "passkeys",
    "plumbing",
)

parser = argparse.ArgumentParser(prog="python -m bench.server", description="Run it on an idle machine.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
parser.add_argument("--seconds", type=int, default=2, help="of each run")
parser.add_argument("--rounds", type=int, default=3, help="figures are the median of these")
parser.add_argument("--actions", type=int, default=1_000_000, help="in the large database of `scale`")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part named {min(unknown)}")
# All are looked up first, so that a broken one does not fail half an hour in.
mains = {part: import_module(f"bench.server.{part}").main for part in PARTS}
for part in options.parts or PARTS:
    mains[part](options)
