"""A balance for each key, in steps and in an aggregate. Version 2 calls its field `cents`."""

from dataclasses import make_dataclass

from streamproc import State, Topology


def build(params):
    name, version, field = params["name"], int(params.get("version", 1)), params.get("field", "total")
    account = make_dataclass("Account", [(field, int, 0)])

    def converted(old, _version):
        return account(old["total"])

    def fold(held, amount):
        return account(getattr(held, field) + amount)

    def step(amount, ctx):
        ctx.state["account"] = fold(ctx.state.get("account", account()), amount)
        return [version, getattr(ctx.state["account"], field)]

    def migrate(old, was):
        return {"account": converted(old["account"], was)}

    migrates = version > 1 and params.get("migrate") != "no"
    app = Topology(name)
    amounts = app.topic(f"{name}-in")
    state = State(types=[account], version=version, migrate=migrate if migrates else None)
    amounts.transform("balance", step, state=state).to_topic(f"{name}-balances")
    amounts.aggregate(
        "sum",
        window=None,
        emit="updates",
        initial=account,
        fold=fold,
        result=lambda held: getattr(held, field),
        version=version,
        migrate=converted if migrates else None,
    ).to_topic(f"{name}-sums")
    return app
