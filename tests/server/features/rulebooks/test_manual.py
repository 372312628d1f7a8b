"""The examples in the manual's page on rules."""

import re
import shlex

from askonce.server.embedded import EmbeddedServer
from tests.server.features.accounts.test_commands import Operator
from tests.support.examples import code_blocks, manual
from tests.support.rules import rule, set_rules
from tests.support.server import data

#: For each condition in the table, but the last: a request that it matches.
MATCHES = [
    {"decision_class": "git_log"},
    {"decision_class": "Bash", "subject": {"command": "git log -n 3"}},
    {"subject": {"force": True}},
    {"subject": {"paths": ["docs/a.md"]}},
    {"priority": "urgent"},
]


def test_the_first_example_runs_as_it_is_written(tmp_path, monkeypatch, capsys):
    (tmp_path / "rules.toml").write_text(code_blocks("rules.md", "toml")[0])
    with EmbeddedServer(tmp_path / "data") as server:
        source = server.add_source("shop")
        for name in ("first", "second", "lead"):
            server.add_user(f"{name}@example.com")
        for line in code_blocks("rules.md", "sh")[0].splitlines():
            words = [str(tmp_path / one) if one == "rules.toml" else one for one in shlex.split(line)]
            Operator(server).says(*words[2:])
        monkeypatch.setenv("ASKONCE_URL", server.url)
        monkeypatch.setenv("ASKONCE_KEY", source.live_key)
        capsys.readouterr()
        exec(code_blocks("rules.md", "python")[0], {})
    assert capsys.readouterr().out == code_blocks("rules.md", "text")[0]


def test_money_that_is_sent_as_text_is_compared_as_a_number(source, admin):
    data(set_rules(admin, source, code_blocks("rules.md", "toml")[1]))
    amounts = ["19.99", "50.00", 19.99, 20, "50.01", "100", "-5", "NaN", "19,99"]
    verdicts = [source.ask(decision_class="refund", subject={"amount": one})["verdict"] for one in amounts]
    assert verdicts == ["approved"] * 4 + ["pending"] * 5


def test_each_condition_in_the_table_matches_what_it_says(source, admin):
    table = manual("rules.md").partition("| To match | Write |")[2].partition("\n\n")[0]
    conditions = re.findall(r"`(.*)` \|$", table, re.M)
    *timeless, office_hours = [rule(str(number), when, "approve") for number, when in enumerate(conditions)]
    data(set_rules(admin, source, office_hours))
    assert source.ask()["ruling"]["notes"] == []
    data(set_rules(admin, source, *timeless))
    rulings = [source.ask(**fields)["ruling"] for fields in [*MATCHES, {"subject": {"paths": ["docs/../a"]}}]]
    assert [one["rule"] for one in rulings] == [*map(str, range(len(timeless))), None]
    assert not any(one["notes"] for one in rulings)
