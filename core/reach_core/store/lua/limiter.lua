-- Token buckets, and the pauses that tools ask for.

-- Takes a token from every bucket or from none. Gives the wait in ms, and the name of the limit that needs it.
-- `spare` is the share of each burst to leave for callers who wait.
local function take(buckets, spare)
  local wait, cause = 0, nil
  for _, bucket in ipairs(buckets) do
    local rate, stored = bucket.rate, load(bucket.key)
    bucket.tokens = rate.burst
    if stored then
      bucket.tokens = math.min(rate.burst, stored.tokens + math.max(0, exact_now - stored.at) * rate.qps / 1000)
    end
    local needed = math.ceil((1 + math.floor(rate.burst * spare) - bucket.tokens) * 1000 / rate.qps)
    if needed > wait then wait, cause = needed, bucket.name end
  end
  if wait == 0 then
    for _, bucket in ipairs(buckets) do
      local until_full = math.ceil(bucket.rate.burst * 1000 / bucket.rate.qps)
      save(bucket.key, {tokens = bucket.tokens - 1, at = exact_now}, until_full)
    end
  end
  return wait, cause
end

local function charge(agent, tool, spare)
  local pause = load('pause:' .. tool)
  if pause and pause.ends > now then return pause.ends - now, 'pause' end
  local limits, agent_rate, buckets = limits_of('tool:' .. tool), limits_of('agent:' .. agent).rate, {}
  if limits.rate then
    buckets[#buckets + 1] = {name = 'tool', key = 'rate:' .. agent .. ':' .. tool, rate = limits.rate}
  end
  if limits.total_rate then
    buckets[#buckets + 1] = {name = 'total', key = 'rate:*:' .. tool, rate = limits.total_rate}
  end
  if agent_rate then
    buckets[#buckets + 1] = {name = 'agent', key = 'rate:' .. agent .. ':*', rate = agent_rate}
  end
  return take(buckets, spare)
end

local function over_limit(wait, cause)
  return {refusal = 'rate_limited', cause = cause, wait = wait}
end

function op.charge(a)
  local wait, cause = charge(a.agent, a.tool, 0)
  if wait > 0 then return over_limit(wait, cause) end
  return {kind = 'update'}
end

function op.take(a)
  return (take({{key = 'rate:' .. a.name, rate = a.rate}}, 0))
end

function op.pause(a)
  local pause = load('pause:' .. a.tool)
  if not pause or pause.ends < now + a.wait then
    save('pause:' .. a.tool, {ends = now + a.wait}, a.wait)
    broadcast({kind = 'pause', id = a.tool, wait = a.wait})
  end
end
