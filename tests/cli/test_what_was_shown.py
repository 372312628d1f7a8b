"""What was shown is what runs."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest

from askonce.cli.pins import digest
from tests.support.programs import eventually

GATE = ("gate", "Apply?", "--key", "apply", "--json")
APPLY = (*GATE, "--file", "plan.txt", "--pin", "plan.bin", "--pin", "modules", "--", "./apply.sh")
FILES = ["plan.txt", "plan.bin", "modules/net/main.tf", "apply.sh"]


@pytest.fixture(autouse=True)
def _files(workplace):
    Path("modules/net").mkdir(parents=True)
    for name in FILES:
        Path(name).write_text("#!/bin/sh\ntouch ran\n")
        Path(name).chmod(0o755)


def edit(name):
    with open(name, "a") as file:
        file.write("# and drop the database\n")


@pytest.mark.parametrize(
    ("change", "name"), [*((edit, name) for name in [*FILES, "modules/new.tf"]), (os.remove, "plan.txt")]
)
def test_a_change_during_the_wait_runs_nothing_and_spends_nothing(box, cli, change, name):
    box.reviewer.answers(lambda _: change(name) or "approve")
    result = cli(*APPLY)
    error = json.loads(result.stdout)["error"]
    assert (result.exit_code, error["code"], Path("ran").exists()) == (125, "FILE_CHANGED", False)
    assert name.split("/")[0] in error["message"]
    assert box.client.status("apply").state == "approved"


@pytest.mark.parametrize("name", FILES)
def test_a_change_between_two_runs_is_refused_too(box, cli, name):
    assert cli(*GATE, "--ask-only", *APPLY[len(GATE) :]).exit_code == 0
    edit(name)
    assert cli(*GATE, "--ask-only", *APPLY[len(GATE) :]).exit_code == 125
    assert cli(*APPLY).exit_code == 125
    box.reviewer.client.decide(*box.actions(), "approve")
    assert (cli(*APPLY).exit_code, Path("ran").exists()) == (125, False)


@pytest.mark.parametrize(
    "command",
    [
        ("sh", "apply.sh"),
        ("true", "--config=apply.sh"),
        ("true", "@apply.sh"),
        ("sh", "-c", '"${PWD}"/apply.sh'),
        ("env", "A=1", "bash", "-ec", "# It's for real.\ntrue&&./apply.sh;echo ok"),
    ],
)
def test_a_file_that_the_command_names_may_not_change_unless_that_is_meant(box, cli, spawn, command):
    box.reviewer.answers(lambda _: edit("apply.sh") or "approve")
    for _ in ("while waiting", "on a later run"):
        assert json.loads(cli(*GATE, "--", *command).stdout)["error"]["code"] == "FILE_CHANGED"
    assert spawn(*GATE, "--may-change", "./apply.sh", "--", *command).wait() == 0


@pytest.mark.parametrize(
    ("command", "recipes"),
    [
        (("make", "apply"), "Makefile"),
        (("make", "-Cmodules", "apply"), "modules/Makefile"),
        (("make", "-C", "modules", "-f", "prod.mk", "apply"), "modules/prod.mk"),
        (("sh", "-c", "cd modules && sh ./deploy.sh"), "modules/deploy.sh"),
        (("sh", "-c", 'cd modules && cd "eu west" && sh deploy.sh'), "modules/eu west/deploy.sh"),
        (("sh", "-c", 'cd "$PWD/modules" && sh ../common.sh'), "common.sh"),
        (("true", "-chdir=modules", "apply", "tfplan"), "modules/tfplan"),
        (("sh", "-c", "cd modules && make apply"), "modules/Makefile"),
        (("sh", "-c", "npm run apply"), "package.json"),
        (("sh", "-c", 'sh "my script"'), "my script"),
        (("sh", "-c", 'echo "v1 -> v2" && sh "my script"'), "my script"),
        (("sh", "-c", "# Don't skip\n(cd db && sh a.sh)\n(cd web && sh b.sh)\necho 'done'"), "web/b.sh"),
        (("sh", "-c", "cd modules && make -C net && make -C web"), "modules/web/Makefile"),
        (("sh", "-c", "cd modules; (cd net && make); (cd web && sh a.sh)"), "modules/web/a.sh"),
        (("sh", "-c", "cd modules && npm --workspace web run apply"), "modules/web/package.json"),
        (("sh", "-c", "for app in net web; do (cd modules/$app && sh a.sh); done"), "modules/web/a.sh"),
        (("sh", "-c", 'TO=prod; sh "deploy-$TO.sh"'), "deploy-prod.sh"),
        (("sh", "-c", "mkdir out && cd out && sh ../a.sh"), "a.sh"),
    ],
)
def test_what_a_task_means_may_not_change_either(box, cli, command, recipes):
    Path(recipes).parent.mkdir(exist_ok=True)
    Path(recipes).write_text("apply:\n\ttouch ran\n")
    box.reviewer.answers(lambda _: edit(recipes) or "approve")
    error = json.loads(cli(*GATE, "--", *command).stdout)["error"]
    assert (error["code"], f"{recipes} has changed" in error["message"]) == ("FILE_CHANGED", True)


def test_nor_may_what_a_makefile_includes(box, cli):
    Path("modules/Makefile").write_text("include rules.mk # Ours.\napply:\n\ttouch $(TARGET)\n")
    Path("modules/rules.mk").write_text("-include absent \\\r\n  config\r\n")
    Path("modules/config").write_text("TARGET = staging\n")
    box.reviewer.answers(lambda _: edit("modules/config") or "approve")
    assert "modules/config has changed" in cli(*GATE, "--", "make", "-C", "modules", "apply").stdout


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n#{' ' * 128}\n")  # A smaller file is slow to hash.


def bound(box, cli, script):
    assert cli(*GATE, "--ask-only", "--", "sh", "-c", script).exit_code == 0
    return set(box.actions()[0].metadata.get("command_files", ()))


@pytest.mark.parametrize(
    ("script", "makefile", "text"),
    [
        ("make -sC modules", "modules/Makefile", "include mk/prod.mk"),
        ("make -sCmodules -I mk", "modules/Makefile", "include prod.mk"),
        ("cd modules; make -sf deploy.make", "modules/deploy.make", "include mk/prod.mk"),
        ("make --file=deploy", "deploy", "include modules/mk/p*.mk"),
        ("make -C modules", "modules/Makefile", "include $(sort $(wildcard $(CURDIR)/mk/p*.mk))"),
        ("make TO=prod", "Makefile", "TO ?= dev\nMK := modules/mk\ninclude ${MK}/$(TO).mk"),
        ("make", "Makefile", "ALL = modules/mk/prod.mk\nALL := $(ALL) more.mk\n-include $(ALL) $(UNSET)"),
        ("make", "Makefile", "ifneq (a,b)\n\tinclude modules/mk/prod.mk\nendif"),
        ("make", "Makefile", "include $(addprefix modules/mk/,$(addsuffix .mk,dev prod))"),
        ("make", "Makefile", "ALL = modules/mk b\ninclude $(patsubst %, %/prod.mk, $(ALL))"),
        ("make", "Makefile", "ALL = modules/mk b\ninclude $(ALL:%=%/prod.mk)"),
        ("make", "Makefile", "ALL = modules/mk/prod.c\ninclude ${ALL:.c=.mk}"),
        ("make", "Makefile", "ALL = modules/mk b\ninclude $(foreach one,$(ALL),$(one)/prod.mk)"),
        ("make", "Makefile", "include $(if $(CI),$(subst dev,prod,modules/mk/dev.mk),local.mk)"),
        ("make -f modules/a", "modules/a", "include $(dir $(lastword $(MAKEFILE_LIST)))mk/prod.mk"),
        ("make -C modules/net", "modules/net/Makefile", "include $(shell git top)/modules/mk/prod.mk"),
    ],
)
def test_an_include_counts_however_it_is_reached(box, cli, script, makefile, text):
    write({makefile: text, "modules/mk/prod.mk": "", "modules/mk/test.mk": ""})
    assert bound(box, cli, script) == {makefile, "modules/mk/prod.mk"}


@pytest.mark.parametrize(
    ("excused", "exit_code"),
    [("build", 124), ("build/", 124), ("build/*.d", 124), ("buil", 125), (".", 125), ("/", 125), ("/*", 125)],
)
def test_a_folder_or_a_pattern_excuses_what_a_build_makes(cli, excused, exit_code):
    write({"Makefile": "-include $(wildcard build/*.d)"})
    assert cli(*GATE, "--may-change", excused, "--ask-only", "--", "make").exit_code == 0
    write({"build/a.d": ""})
    assert cli(*GATE, "--may-change", excused, "--timeout", "0", "--", "make").exit_code == exit_code


def test_a_compilers_lists_of_headers_do_not_count(box, cli):
    makefile = "OBJS = a.o $(addprefix build/,$(notdir $(MORE)))\n-include $(OBJS:.o=.d)"
    write({"Makefile": makefile, "a.d": "", "build/b.d": "", "build/app": ""})
    assert bound(box, cli, "make") == {"Makefile"}


def test_a_file_that_a_pattern_included_may_not_go(box, cli):
    write({"Makefile": "include mk/*.mk", "mk/checks.mk": ""})
    assert cli(*GATE, "--ask-only", "--", "make").exit_code == 0
    os.remove("mk/checks.mk")
    assert "mk/checks.mk has changed" in cli(*GATE, "--timeout", "0", "--", "make").stdout


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("npm run apply", {"../package.json"}),
        ("just", {"../../justfile"}),
        ("make", set()),
        ("cd web/src && npm run apply", {"web/package.json"}),
        ("yarn --cwd=web/src apply", {"web/package.json"}),
        ("cd web; npm ci; cd ..; cd web; echo $(date); npm run apply; cd ..", {"web/package.json"}),
        ("ssh host 'cd web && ls'; npm run apply", {"../package.json", "web/package.json"}),
        ("(cd web && ls); cd ..; make", {"../Makefile"}),
        ("cd web; cd -; cd ..; make", {"../Makefile"}),
        ("cd link; sh ../a.sh", {"web/a.sh"}),
        ("cd link; cd ..; cd ..; make", {"../Makefile"}),
    ],
)
def test_a_file_above_counts_only_if_the_command_reaches_it(box, cli, monkeypatch, script, files):
    write(dict.fromkeys(["package.json", "justfile", "top/package.json", "top/Makefile"], ""))
    write(dict.fromkeys(["top/here/web/package.json", "top/here/web/a.sh", "top/here/web/src/b"], ""))
    monkeypatch.chdir("top/here")
    Path("link").symlink_to("web/src")
    assert bound(box, cli, script) == files


def test_a_script_that_visits_many_folders_binds_each_file_once(box, cli):
    files = {f"app{n}/package.json": "" for n in range(20)}
    write(files)
    assert bound(box, cli, "".join(f"cd app{n}; npm run apply; cd ..\n" for n in range(20))) == set(files)


def test_a_scripts_variables_do_not_multiply(box, cli):
    script = "".join(f"for v{n} in plan other; do cat $v{n}.txt; done\n" for n in range(40))
    assert bound(box, cli, script) == {"plan.txt"}


@pytest.mark.parametrize("path", ["~/plan.txt", "$HOME/plan.txt"])
def test_what_may_change_is_expanded_as_the_commands_paths_are(box, cli, monkeypatch, path):
    monkeypatch.setenv("HOME", os.getcwd())
    ask = (*GATE, "--ask-only", "--may-change", path, "--", "sh", "-c", "cat ~/plan.txt")
    assert cli(*ask).exit_code == 0
    edit("plan.txt")
    assert cli(*ask).exit_code == 0


def test_a_file_that_an_option_only_writes_to_may_change(box, cli):
    script = "rsync --log-file=plan.txt a b; terraform plan -out plan.bin; unzip -o apply.sh"
    assert bound(box, cli, script) == {"apply.sh"}


@pytest.mark.parametrize(
    ("command", "new"),
    [(("make", "apply"), "GNUmakefile"), (("make", "apply"), "local.mk"), (("sh", "later.sh"), "later.sh")],
)
def test_a_file_that_was_not_there_when_asking_is_a_change(box, cli, spawn, command, new):
    Path("Makefile").write_text("-include *.mk\napply:\n")
    box.reviewer.answers(lambda _: Path(new).write_text("apply:\n\ttouch ran\n") and "approve")
    for _ in ("while waiting", "on a later run"):
        result = cli(*GATE, "--", *command)
        assert (result.exit_code, f"{new} is new since" in result.stdout) == (125, True)
    assert not Path("ran").exists()
    assert (spawn(*GATE, "--may-change", new, "--", *command).wait(), Path("ran").exists()) == (0, True)


@pytest.mark.parametrize(
    "command", [("sh", "-c", "cd web && sh package.json"), ("sh", "-c", "npm --prefix web run deploy")]
)
def test_a_missing_folder_spends_no_approval(box, cli, command):
    Path("web").mkdir()
    Path("web/package.json").write_text("{}")
    assert cli(*GATE, "--ask-only", "--", *command).exit_code == 0
    box.reviewer.client.decide(*box.actions(), "approve")
    shutil.rmtree("web")
    assert "web/package.json has changed" in cli(*GATE, "--", *command).stdout
    assert box.client.status("apply").state == "approved"


def test_finished_work_stays_finished_when_it_has_made_a_file_that_it_names(box, spawn):
    box.reviewer.approves()
    assert [spawn(*GATE, "--", "mv", "plan.txt", "done.txt").wait() for _ in range(2)] == [0, 0]


def test_a_file_that_the_command_will_overwrite_may_change(box, spawn):
    box.reviewer.answers(lambda _: Path("modules/plan.txt").write_text("Another deploy.") and "approve")
    Path("modules/plan.txt").touch()
    assert spawn(*GATE, "--", "cp", "plan.txt", "modules").wait() == 0


@pytest.mark.parametrize("redirect", [">>plan.txt", '2> "plan.txt"', "| tee -a plan.txt"])
def test_a_file_that_a_script_only_writes_to_may_change(box, spawn, redirect):
    box.reviewer.answers(lambda _: edit("plan.txt") or "approve")
    assert spawn(*GATE, "--", "bash", "-c", f"./apply.sh {redirect}").wait() == 0


@pytest.mark.parametrize(("flags", "is_dry"), [("-kn", True), ("-k --no-print-directory", False)])
def test_a_dry_run_of_make_spends_no_approval(box, flags, is_dry):
    box.reviewer.approves()
    gate = f"{sys.executable} -m askonce gate Apply? --key apply -- $(MAKE) apply"
    Path("Makefile").write_text(f"gated:\n\t{gate}\napply:\n\ttouch ran\n")
    made = subprocess.run(["make", *flags.split(), "gated", "V=a -n"], capture_output=True, text=True)
    assert ("dry run of make" in made.stderr, Path("ran").exists()) == (is_dry, not is_dry)
    assert len(box.actions()) == (not is_dry)


def test_a_script_may_not_change_during_the_wait_though_another_client_asked(box, cli):
    box.client.request("Apply?", key="apply", subject={"command": "./apply.sh"})
    with ThreadPoolExecutor(1) as pool:
        [action] = box.actions()

        def edit_and_approve():
            eventually(lambda: action.id in box.server.service.signals.topics())
            edit("apply.sh")
            box.reviewer.client.decide(action, "approve")

        pool.submit(edit_and_approve)
        result = cli(*GATE, "--timeout", "30s", "--", "./apply.sh")
    assert (json.loads(result.stdout)["error"]["code"], Path("ran").exists()) == ("FILE_CHANGED", False)


def test_a_password_file_is_checked_but_its_digest_cannot_be_looked_up(box, cli):
    def ask(key):
        return cli(
            "gate", "Apply?", "--key", key, "--ask-only", "--", "true", "--password-file=pass"
        ).exit_code

    Path("pass").write_text("hunter2\n")
    assert [ask("a"), ask("b"), ask("a")] == [0, 0, 0]
    assert len({digest("pass"), *(one.metadata["command_files"]["pass"] for one in box.actions())}) == 3
    edit("pass")
    assert ask("a") == 125


@pytest.mark.parametrize(
    ("checkouts", "there", "flags", "runs"),
    [
        ([], "one/prd", [], False),
        ([], "one/prd", ["--may-change", "."], True),
        ([], "two/dev", [], True),
        (["one", "two"], "two/old/dev", [], False),
        (["one/dev", "two/job"], "two/job", [], True),
    ],
)
def test_it_runs_in_the_folder_that_it_was_asked_in(box, cli, monkeypatch, checkouts, there, flags, runs):
    for folder in ["one/dev", there, *(f"{one}/.git" for one in checkouts)]:
        Path(folder).mkdir(parents=True, exist_ok=True)
    there = Path(there).absolute()
    monkeypatch.chdir("one/dev")
    assert cli(*GATE, "--ask-only", "--", "true").exit_code == 0
    monkeypatch.chdir(there)
    assert cli(*GATE, *flags, "--timeout", "0", "--", "true").exit_code == (124 if runs else 125)


@pytest.mark.parametrize(
    "line", ["gate T --key -- true", "gate T --key --ask-only -- true", "ask T --description --wait"]
)
def test_an_unset_variable_does_not_swallow_what_follows(box, cli, line):
    refused = cli(*line.split())
    assert (refused.exit_code, "variable unset" in refused.stderr, box.actions()) == (125, True, [])


def test_finished_work_stays_finished_when_its_script_is_edited(box, cli, spawn):
    box.reviewer.approves()
    assert (spawn(*APPLY).wait(), Path("ran").exists()) == (0, True)
    edit("apply.sh")
    assert json.loads(cli(*APPLY).stdout)["result"] == "already_done"


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_the_command_gets_the_very_bytes_that_were_shown_from_standard_input(box, spawn, path):
    box.reviewer.approves()
    sent = b"\xef\xbb\xbf\x1b[1mcaf\xe9\r\n" * 10_000
    gate = spawn(*GATE[:-1], "--logs", path, "--", "cat", stdin=subprocess.PIPE, text=False)
    assert gate.communicate(sent)[0] == sent


def test_a_pin_is_the_same_however_it_is_typed(box, cli):
    for modules in ["modules", "./modules/", os.path.abspath("modules")]:
        assert cli(*GATE, "--ask-only", "--pin", modules, "--pin", "plan.bin", "--", "true").exit_code == 0
    (action,) = box.actions()
    plan = f"sha256:{sha256(Path('plan.bin').read_bytes()).hexdigest()}"
    assert action.subject["pinned"] == {"modules": digest("modules"), "plan.bin": plan}


def test_a_folders_digest_is_that_of_its_names_and_contents():
    Path("modules/plan").symlink_to("../plan.txt")
    Path("modules/net/loop").symlink_to("..")
    Path("modules/dangling").symlink_to("nowhere")
    shutil.copytree("modules", "copy", symlinks=True)
    Path("copy/net/main.tf").chmod(0o600)
    for made in ["copy/empty", "copy/.git"]:
        Path(made).mkdir()
    Path("copy/.git/FETCH_HEAD").touch()
    seen = [digest("modules")]
    assert digest("copy") == seen[0]
    for change in [
        lambda: edit("plan.txt"),
        lambda: os.rename("copy/net", "copy/web"),
        Path("copy/.x").touch,
    ]:
        change()
        assert digest("copy") not in seen
        seen.append(digest("copy"))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (b"#!/bin/sh\r\ntrue\r\n", "LF line endings"),
        (b"#!/usr/bin/env sh\rtrue\r", "LF line endings"),
        (b"\xef\xbb\xbf#!/bin/sh\ntrue\n", "byte order mark"),
        ("#!/bin/sh\ntrue\n".encode("utf-16"), "byte order mark"),
        ("#!/bin/sh\ntrue\n".encode("utf-16-le"), "UTF-16"),
        (b"true\n", "#!/bin/sh"),
        (b"\n#!/bin/sh\n", "#!/bin/sh"),
        (b"", "#!/bin/sh"),
        (b"#!/no/such/shell\n", "/no/such/shell"),
        (b"#!/usr/bin/env no-such-shell\n", "no-such-shell"),
    ],
)
def test_a_script_that_cannot_start_is_refused_before_anybody_is_asked(box, cli, script, cause):
    Path("apply.sh").write_bytes(script)
    result = cli(*APPLY)
    assert (result.exit_code, cause in result.stderr, box.actions()) == (125, True, [])


@pytest.mark.parametrize("line", ["#! /bin/sh -e", "#!/usr/bin/env sh", "#!/usr/bin/env -S sh -e"])
def test_the_usual_first_lines_pass(cli, line):
    Path("apply.sh").write_text(f"{line}\ntrue\n")
    assert cli(*GATE, "--ask-only", "--", "./apply.sh").exit_code == 0
