"""Python users are told of keywords, and users of the command line of flags."""

import pytest
from worlds import shop

import offpolicy as op
from offpolicy.errors import advice

TABLE = shop(300).rename(columns={"reward": "Was Clicked"}).assign(row_id=range(300))


def test_errors_and_warnings_name_keywords():
    with pytest.raises(op.InputError, match='pass reward="Was Clicked"'):
        op.read_log(TABLE)
    (warning,) = op.check(op.read_log(TABLE, reward="Was Clicked")).warnings
    assert 'ignore="row_id"' in warning.message
    assert "--" not in warning.message


def test_the_command_line_names_flags(cli):
    TABLE.to_csv("a.csv", index=False)
    assert 'pass --reward "Was Clicked".' in cli("check a.csv").err
    assert (
        "or --ignore row_id." in cli("check a.csv --json --reward was_clicked").json["warnings"][0]["message"]
    )


def test_users_text_stays_as_it_is():
    message = 'The cell "--ignore x" is odd. Pass --label-sets, --time or `--default-reward 0`.'
    assert advice(message) == 'The cell "--ignore x" is odd. Pass label_sets=True, time= or default_reward=0.'
