"""A dead letter's stack trace is Python's own, though its frames come from a cache."""

import traceback

import pytest

from streamproc.metadata.dead_letters import error_texts


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def throw(error, cause=None):
    raise error from cause


def caught(fn, *arguments):
    try:
        fn(*arguments)
    except Exception as error:
        return error
    raise AssertionError("it did not raise")


def while_handling():
    try:
        {}["a"]
    except KeyError:
        int("x")


def circle():
    first, second = caught(throw, ValueError("a")), caught(throw, KeyError("b"))
    first.__cause__ = second
    throw(second, first)


def noted():
    error = ValueError("a")
    error.add_note("a note")
    raise error


def deep(n):
    return deep(n - 1) if n else 1 / 0


@pytest.mark.parametrize(
    "fn",
    [
        lambda: throw(ValueError()),
        lambda: throw(ValueError("two\nlines é")),
        lambda: throw(Unprintable()),
        lambda: throw(ValueError("a"), KeyError("never raised")),
        lambda: throw(ValueError("a"), caught(while_handling)),
        lambda: throw(ExceptionGroup("both", [caught(while_handling), KeyError()])),
        lambda: compile("1 +", "text", "eval"),
        lambda: "".uper,
        lambda: deep(100),
        while_handling,
        circle,
        noted,
    ],
)
def test_a_trace_is_what_python_prints_the_first_time_and_again(fn):
    for _ in range(2):
        error = caught(fn)
        assert error_texts(error)[2] == "".join(traceback.format_exception(error))


def test_two_failures_on_one_line_and_equal_code_in_two_files_keep_their_own_frames():
    def ratio(a, b):
        return 1 / a + 1 / b

    errors = [caught(ratio, 0, 1), caught(ratio, 1, 0)]
    errors += [caught(eval, compile("1 / 0", name, "eval")) for name in ("one.py", "two.py")]
    assert len({error_texts(error)[2] for error in errors}) == 4
