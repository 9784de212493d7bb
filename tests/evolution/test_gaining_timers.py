JOB = """
from streamproc import Context, State, Topology

def count(item, ctx: Context):
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    if ctx.params["shape"] != "plain":
        ctx.clock_timers.update(due=ctx.now() - 1, far=ctx.now() + 3600)
    return ctx.state["n"]

def build(params):
    app, state = Topology(params["name"]), State(on_timer=lambda timer: timer.name)
    app.topic("in").transform("count", count, state=params["shape"] == "plain" or state).to_topic("out")
    return app
"""


def test_a_node_keeps_its_state_as_it_gains_timers_and_cannot_leave_them_behind(embedded_site):
    site, file = embedded_site, embedded_site.write(JOB)
    for shape in "plain", "timers":
        site.cli("produce", file, "in", "--key", "k", params={"shape": shape}, stdin='{"k": "a"}')
        site.finish(file, params={"shape": shape})
    tail = site.cli("tail", file, "out", "--until-done", "--json", params={"shape": "timers"})
    assert [row["value"] for row in tail.rows] == [1, 2, "due"]
    refused = site.cli("run", file, "--until-done", params={"shape": "plain"}, status=2)
    assert "has the state of steps with timers" in refused.stderr
