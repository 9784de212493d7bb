"""Each query is a function from the site to the stream of its rows, but q10 writes files itself."""

from collections.abc import Callable

from benchmarks.nexmark.queries import daily, joins, rankings, sales, stateless, windows
from benchmarks.nexmark.site import Row, Site
from streamproc import Stream

QUERIES: dict[str, Callable[[Site], Stream[Row] | None]] = {
    "q0": stateless.q0,
    "q1": stateless.q1,
    "q2": stateless.q2,
    "q3": joins.q3,
    "q4": sales.q4,
    "q5": windows.q5,
    "q6": sales.q6,
    "q7": windows.q7,
    "q8": joins.q8,
    "q9": sales.q9,
    "q10": stateless.q10,
    "q11": windows.q11,
    "q12": windows.q12,
    "q13": joins.q13,
    "q14": stateless.q14,
    "q15": daily.q15,
    "q16": daily.q16,
    "q17": daily.q17,
    "q18": rankings.q18,
    "q19": rankings.q19,
    "q20": joins.q20,
    "q21": stateless.q21,
    "q22": stateless.q22,
}
