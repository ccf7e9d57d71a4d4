"""`-h` shows the essential options and three examples, and `--help` shows everything."""

import re
import shlex

import pytest
import typer.main

from offpolicy.cli.main import build_app

PROGRAM = typer.main.get_command(build_app())
COMMANDS = {name: command for name, command in PROGRAM.commands.items() if name != "simulate"} | {
    f"simulate {name}": command for name, command in PROGRAM.commands["simulate"].commands.items()
}


def flags_in(text):
    return set(re.findall(r"--[\w-]+", text))


def test_the_program_names_its_field(cli):
    assert "Off-policy evaluation and learning for contextual bandits" in cli("--help").out


@pytest.mark.parametrize("name", COMMANDS)
def test_short_help(name, cli):
    ran = cli(f"{name} -h")
    assert ran.status == 0
    assert len(flags_in(ran.out)) <= 20
    assert len(re.findall(rf"(?m)^   offpolicy {name}\b", ran.out)) == 3
    required = [
        option for option in COMMANDS[name].params if option.required and option.opts[0].startswith("--")
    ]
    assert {option.opts[0] for option in required} <= flags_in(ran.out)


@pytest.mark.parametrize("name", COMMANDS)
def test_full_help_lists_and_explains_every_option(name, cli):
    shown = flags_in(cli(f"{name} --help").out)
    for option in COMMANDS[name].params:
        assert {flag for flag in option.opts if flag.startswith("--")} <= shown
        assert option.help.endswith("."), option.name


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_parse(name):
    command = COMMANDS[name]
    for example in command.callback.examples:
        words = shlex.split(example.removeprefix(f"offpolicy {name}").partition(" > ")[0])
        command.make_context(name, words)
