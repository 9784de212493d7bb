-- Leases the next tokens of a rate limit's schedule, in which one falls due every `interval`.
-- Times are seconds on Redis's clock.
local schedule_key, workers_key = unpack(KEYS)
local request = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local stored = redis.call('HMGET', schedule_key, 'format', 'next', 'stopped')
local format = tonumber(stored[1]) or request.format
if format > request.format then return cjson.encode({format = format}) end

redis.call('ZADD', workers_key, now + request.lease, request.worker)
redis.call('ZREMRANGEBYSCORE', workers_key, '-inf', now)
redis.call('PEXPIRE', workers_key, math.ceil(request.lease * 1000))

-- A Retry-After moves the whole schedule, so that it also stops workers that do not read `stopped`.
local stopped = tonumber(stored[3]) or 0
local stops = request.stop_for > 0 and now + request.stop_for > stopped
if stops then
  stopped = now + request.stop_for
  redis.call('HSET', schedule_key, 'stopped', string.format('%.7f', stopped))
end

-- Tokens that nobody took stay on offer while enough of their life is left: that is the burst.
local first = math.max(tonumber(stored[2]) or 0, now - request.oldest, stopped)
local already_due = math.floor((now - first) / request.interval) + 1
local tokens = math.min(request.wanted, math.max(request.batch, already_due))
if tokens > 0 or stops then
  local following = first + tokens * request.interval
  redis.call('HSET', schedule_key, 'format', format, 'next', string.format('%.7f', following))
  redis.call('EXPIRE', schedule_key, math.ceil(following + request.oldest - now) + 60)
end
return cjson.encode({
  format = format, tokens = tokens, first_in = first - now, workers = redis.call('ZCARD', workers_key),
  stopped_for = math.max(stopped - now, 0),
})
