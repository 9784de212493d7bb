"""Just enough of Redis to run the fleet's own Lua scripts, on the virtual clock. Nothing in it expires."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

import orjson
from lupa.lua51 import LuaRuntime

from simulator.world.process import EPOCH, Process
from simulator.world.scheduler import Killed, Scheduler
from streamproc.fleet.store import StoreUnavailable

_LUA: Final = LuaRuntime()
# As Redis's cjson, which keeps 14 digits, and takes an empty table for an object.
_ENCODE: Final = _LUA.execute("""
local function encode(value)
  if type(value) == 'string' then return string.format('%q', value) end
  if type(value) ~= 'table' then return tostring(value) end
  local parts = {}
  for key, each in pairs(value) do
    parts[#parts + 1] = (#value > 0 and '' or encode(key) .. ':') .. encode(each)
  end
  if #value > 0 then return '[' .. table.concat(parts, ',') .. ']' end
  table.sort(parts)
  return '{' .. table.concat(parts, ',') .. '}'
end
return encode
""")


def _table(value: Any) -> Any:
    return _LUA.table_from(value, recursive=True)


_CJSON: Final = _LUA.table(encode=_ENCODE, decode=lambda text: _table(orjson.loads(text)))


@cache
def _compiled(script: str) -> Any:
    return _LUA.eval(f"function(redis, cjson, KEYS, ARGV) {script} end")


class Redis:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._library = _LUA.table(call=self._call)
        self.data: dict[str, Any] = {}
        self.down_until = 0.0

    def register_script(self, script: str) -> Callable[[Sequence[str], Sequence[bytes]], Any]:
        return lambda keys, arguments: _compiled(script)(
            self._library, _CJSON, _table(keys), _table(arguments)
        )

    def _call(self, *command: Any) -> Any:
        data = self.data
        match command:
            case ("TIME",):
                return _table(divmod(round((EPOCH + self._scheduler.now) * 1e6), 10**6))
            case "GET", key:
                return data.get(key, False)
            case "SET" | "MSET", *pairs:
                data.update(zip(pairs[::2], map(str, pairs[1::2]), strict=True))
            case "SETNX", key, value:
                data.setdefault(key, str(value))
            case "INCRBY", key, amount:
                data[key] = str(int(data.get(key, 0)) + amount)
                return int(data[key])
            case "HMGET", key, *names:
                return _table([data.get(key, {}).get(name, False) for name in names])
            case "HSET", key, *pairs:
                data.setdefault(key, {}).update(zip(pairs[::2], map(str, pairs[1::2]), strict=True))
            case "ZADD", key, score, member:
                data.setdefault(key, {})[member] = score
            case "ZREMRANGEBYSCORE", key, "-inf", highest:
                data[key] = {member: score for member, score in data[key].items() if score > highest}
            case "ZCARD", key:
                return len(data[key])
            case "SADD" | "EXPIRE" | "PEXPIRE", *_:
                pass
            case _:
                raise NotImplementedError(f"the simulated Redis has no {command}")
        return True


class Primary:
    """A process's connection. It never waits, since the fleet holds a real lock meanwhile."""

    def __init__(self, redis: Redis, process: Process) -> None:
        self._redis = redis
        self._process = process

    @contextmanager
    def client(self) -> Iterator[Any]:
        if not self._process.alive:
            raise Killed
        if self._process.scheduler.now < max(self._redis.down_until, self._process.cut_until):
            raise StoreUnavailable("Redis is unavailable")
        yield self._redis

    def close(self) -> None:
        pass
