-- Merges one worker's report into a shared breaker, and returns the result. Times are milliseconds on
-- Redis's clock (cjson keeps 14 digits). Without a report it reads, or carries out an operator's order.
local state_key, streak_key, successes_key, opened_key, own_key, names_key = unpack(KEYS)
local request = cjson.decode(ARGV[1])
local report, rules = request.report, request.rules
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = redis.call('GET', own_key)
local breaker = stored and cjson.decode(stored) or {
  format = request.format, version = 0, state = 'closed', forced = false, opened = 0, proven = 0,
  probes = {}, buckets = {},
}
if breaker.format > request.format then return cjson.encode({format = breaker.format}) end

local function note(state, opened)
  breaker.version = math.max(now, breaker.version + 1)
  breaker.state, breaker.probes, breaker.buckets, breaker.best_bid = state, {}, {}, nil
  if state == 'open' then breaker.opened = math.floor(opened) end
end

local function show_to_pybreaker(opened)
  redis.call('MSET', state_key, breaker.state, streak_key, 0, successes_key, 0)
  if breaker.state == 'open' then
    breaker.opened_second = math.floor(opened / 1000)
    redis.call('SET', opened_key, breaker.opened_second)
  end
end

local function move(state, opened)
  note(state, opened)
  show_to_pybreaker(opened)
end

local function follow_pybreaker()
  local state = redis.call('GET', state_key)
  if state ~= 'open' and state ~= 'half-open' then state = 'closed' end
  local second = tonumber(redis.call('GET', opened_key)) or tonumber(time[1])
  if state ~= breaker.state or (state == 'open' and second ~= breaker.opened_second) then
    -- pybreaker rounds down to whole seconds: take the latest moment that it can mean.
    note(state, math.min(now, (second + 1) * 1000))
    breaker.opened_second = second
    redis.call('SETNX', opened_key, second)
  end
end

local function rate_is_reached()
  local current = math.floor(now / 1000 * request.buckets / rules.window)
  local calls, failures, kept = 0, 0, {}
  local newest = breaker.buckets[#breaker.buckets]
  if not newest or newest[1] ~= current then
    newest = {current, 0, 0}
    table.insert(breaker.buckets, newest)
  end
  newest[2], newest[3] = newest[2] + report.successes + report.failures, newest[3] + report.failures
  for _, bucket in ipairs(breaker.buckets) do
    if bucket[1] > current - request.buckets and bucket[1] <= current then
      calls, failures = calls + bucket[2], failures + bucket[3]
      table.insert(kept, bucket)
    end
  end
  breaker.buckets = kept
  return calls >= rules.minimum_calls and failures / calls >= rules.failure_rate
end

local function count_while_closed()
  if report.successes > 0 then redis.call('SET', streak_key, 0) end
  local streak = redis.call('INCRBY', streak_key, report.streak)
  local by_streak = rules.consecutive_failures and report.streak > 0 and streak >= rules.consecutive_failures
  local by_rate = rules.failure_rate and rate_is_reached() and report.failures > 0
  if by_streak or by_rate then move('open', now) end
end

local function lease_probes(in_flight)
  local due = breaker.opened + rules.open_duration * 1000
  local wanted = in_flight
  if report.bid then
    breaker.best_bid = math.min(report.bid, breaker.best_bid or report.bid)
    local its_turn = report.bid == breaker.best_bid or now >= due + request.priority * 1000
    if its_turn and (breaker.state == 'half-open' or now >= due) then
      if breaker.state == 'open' then move('half-open') end
      wanted = wanted + 1
    end
  end
  local free = rules.half_open_probes
  breaker.probes[request.worker] = nil
  for worker, lease in pairs(breaker.probes) do
    if lease.ends > now then free = free - lease.count else breaker.probes[worker] = nil end
  end
  local count = math.max(in_flight, math.min(wanted, free))
  if count > 0 then
    breaker.probes[request.worker] = {count = count, ends = math.floor(now + request.lease * 1000)}
  end
  return count
end

-- A plain pybreaker would probe and close an operator's open breaker, so its time is never let run out.
if breaker.forced then show_to_pybreaker(now) else follow_pybreaker() end

local own_version, probes = nil, 0
if request.order then
  breaker.forced = request.order == 'open'
  move(request.order, now)
  if request.order == 'closed' then breaker.closed_at = breaker.version end
elseif report then
  breaker.proven = math.max(breaker.proven, report.proven)
  for step, stamp in pairs(report.steps) do
    breaker.steps = breaker.steps or {}
    breaker.steps[step] = math.max(breaker.steps[step] or 0, stamp)
  end
  local current = report.version == breaker.version
  local lost = breaker.version == 0 and report.state ~= 'closed'
  if lost or (current and report.changed) then
    breaker.forced = report.forced
    move(report.state, now - report.open_for * 1000)
    own_version, current = breaker.version, true
  end
  if current and report.successes + report.failures > 0 then
    if breaker.state == 'closed' then
      count_while_closed()
    elseif redis.call('INCRBY', successes_key, report.successes) >= rules.probe_successes then
      move('closed')
    end
  end
  if breaker.state ~= 'closed' and not breaker.forced then
    probes = lease_probes(current and report.probes or 0)
  end
end

local encoded = cjson.encode(breaker)
if encoded ~= stored then redis.call('SET', own_key, encoded) end
if not stored then redis.call('SADD', names_key, request.name) end
return cjson.encode({
  format = breaker.format, version = breaker.version, state = breaker.state, forced = breaker.forced,
  open_for = (now - breaker.opened) / 1000, accepted = own_version == breaker.version,
  probes = probes, stamp = now, proven = breaker.proven, steps = breaker.steps, closed_at = breaker.closed_at,
})
