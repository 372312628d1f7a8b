"""Webhooks to a local receiver while another one hangs, beside the bare HTTP client."""

from bench import webhooks
from bench.server.rig import Rig


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            print(f"\n{engine}, webhooks")
            webhooks.main(rig.database_url(engine), rounds=options.rounds)
