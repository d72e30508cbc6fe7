"""The man pages, the completions and the docs say what the programs do."""

import os
import re
import shutil
import subprocess

import ctl
import pytest
from daemons import PROGRAMS

MAN = ctl.ROOT / "docs/man"
COMPLETION = ctl.ROOT / "packaging/completion"
COMMANDS = re.findall(r"^  ([a-z]+)  ", ctl.text("--help"), re.M)
INVOCATIONS = [["lpsd"], ["lpsctl"], *(["lpsctl", command] for command in COMMANDS)]


def output(*command, env=None, **options):
    env = ctl.environment(PATH=f"{PROGRAMS}:{os.environ['PATH']}", **env or {})
    return subprocess.check_output(command, text=True, env=env, **options)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def help_flags(words):
    flags = set(re.findall(r"^  (--[a-z-]+)", output(*words, "--help"), re.M))
    assert "--help" in flags
    return flags


def man_tags(page):
    tags = re.findall(r"^\.TP\n(.*)", (MAN / page).read_text(), re.M)
    return "\n".join(tags).replace("\\-", "-")


@pytest.mark.parametrize("page", ["lpsd.8", "lpsctl.1"])
def test_man_pages_list_the_options(page):
    flags = set().union(*(help_flags(words) for words in INVOCATIONS if words[0] == page[:-2]))
    listed = set(re.findall(r"--[a-z-]+", man_tags(page)))
    assert listed <= flags
    # lpsctl's page leaves the rarer parameters of a batch to --help and sampling.md.
    table = (ctl.ROOT / "core/batch/arguments.def").read_text().replace("_", "-")
    assert {flag[2:] for flag in flags - listed} <= set(
        re.findall(r"^[A-Z]+\(([\w-]+)", table, re.M)
    )


def test_man_pages_list_the_commands_and_functions():
    assert re.findall(r"^\.BI? ([a-z]+)", man_tags("lpsctl.1"), re.M) == COMMANDS
    header = (ctl.ROOT / "include/lpsd.h").read_text()
    functions = re.findall(r"^\w[\w ]* \*?(lpsd_\w+)\(", header, re.M)
    assert set(re.findall(r"lpsd_\w+", man_tags("liblpsd.3"))) == set(functions)


def test_man_pages_are_well_formed():
    need("mandoc")
    assert output("mandoc", "-Tlint", "-Wwarning", *MAN.iterdir()) == ""


def test_the_example_in_the_man_page_runs(daemon, tmp_path):
    source = re.search(r"EXAMPLES\n\.nf\n(.*)\.fi", (MAN / "liblpsd.3").read_text(), re.S)[1]
    (tmp_path / "a.c").write_text(source.replace(".PP", "").replace("\\e", "\\"))
    build = PROGRAMS.resolve().parent
    output("cc", "a.c", f"-I{build}/include", f"-L{build}/lib", "-llpsd", cwd=tmp_path)
    env = {"LD_LIBRARY_PATH": f"{build}/lib", "LPSD_SOCKET": daemon.socket}
    assert output(tmp_path / "a.out", env=env) == "1\n"


@pytest.mark.parametrize("page", ["lpsctl.md", "debugging.md"])
def test_the_sessions_in_the_docs_are_real(page):
    blocks = re.findall(r"```console\n(.*?)```", (ctl.ROOT / "docs" / page).read_text(), re.S)
    sessions = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.M)
    assert sessions
    for command, shown in sessions:
        assert output("bash", "-c", command, cwd=ctl.ROOT) == shown


def bash_offers(*words):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        "_$1" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    return output("bash", "-c", script, COMPLETION / f"{words[0]}.bash", *words).split()


def zsh_specs(*words):
    """What the completion hands to zsh's _arguments."""
    script = """_arguments() { print -rl -- "$@" }; complete() { source $ZSH_ARGZERO }
        setopt extendedglob; words=("$@"); CURRENT=$#; service=$1; complete"""
    return output("zsh", "-fc", script, COMPLETION / "_lpsd", *words)


@pytest.mark.parametrize("words", INVOCATIONS, ids=" ".join)
def test_bash_completes_the_options(words):
    assert set(bash_offers(*words, "--")) == help_flags(words)


@pytest.mark.parametrize("words", INVOCATIONS, ids=" ".join)
def test_zsh_completes_the_options(words):
    need("zsh")
    assert set(re.findall(r"^--[a-z-]+", zsh_specs(*words, "--"), re.M)) == help_flags(words)


def test_bash_completes_commands_and_leaves_files_to_the_shell():
    assert bash_offers("lpsctl", "") == COMMANDS
    assert bash_offers("lpsctl", "sample", "") == []


@pytest.mark.parametrize("command", ["sample", "bench"])
def test_both_shells_complete_the_choices_that_help_names(command):
    need("zsh")
    specs = zsh_specs("lpsctl", command, "--")
    for flag, line in re.findall(r"^  (\S+) NAME +(.*)", output("lpsctl", command, "-h"), re.M):
        choices = re.split(", | or ", line.rpartition(": ")[2].replace(" (default)", ""))
        assert bash_offers("lpsctl", command, flag, "") == choices
        assert re.search(rf"^{flag}=.*:\({' '.join(choices)}\)$", specs, re.M)


def test_every_column_and_list_of_a_batch_is_an_option():
    table = (ctl.ROOT / "core/batch/arguments.def").read_text().replace("_", "-")
    names = re.findall(r"^(?:LIST\((?=[\w-]+,)|ARGUMENT\((?=[\w-]+, +COLUMN))([\w-]+)", table, re.M)
    flags = set().union(*(help_flags(["lpsctl", command]) for command in COMMANDS))
    assert "top-k" in names
    assert {name for name in names if f"--{name}" not in flags} == {
        "bias-ids",
        "sequence-ids",
        "constraints",
        "slots",
    }
