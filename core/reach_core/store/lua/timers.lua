-- The timer set: every open call has one timer. What a timer can settle alone is settled here; the rest is
-- handed to the scheduler, and comes due again in case that dies.

-- Why the call needs the scheduler, if it does.
local function wake(call)
  if call.phase == 'parked' then return 'job' end
  if call.phase == 'running' then
    if now >= call.lease or (call.stored and not call.write and not is_alive(call.node)) then return 'lost' end
    set_timer(call, math.min(call.lease, now + NODE_LEASE))
  elseif now >= call.deadline then
    return 'deadline'
  elseif call.phase == 'ready' and not call.stored then
    if now >= abandoned_at(call) then return 'abandoned' end
    offer(call)
  else
    set_timer(call, call.deadline)
    if call.phase == 'resting' then advance(call) end
  end
end

function op.due(a)
  while room > 0 and read('LLEN', 'ready') > 0 do
    local call = load(call_key(write('LPOP', 'ready')))
    if call and call.phase == 'ready' and now < call.deadline then start(call) end
  end
  local found = {}
  for _, id in ipairs(read('ZRANGE', 'timers', 0, now, 'BYSCORE', 'LIMIT', 0, a.count)) do
    local call = load(call_key(id))
    local cause = wake(call)
    if cause then
      set_timer(call, now + (cause == 'job' and (limits_of('tool:' .. call.tool).attempt or 0) or 0) + LEASE_MARGIN)
      local due = status(call, true)
      due.cause, due.rerunnable, due.setbacks, due.heard = cause, call.has_params, call.setbacks, call.heard
      found[#found + 1] = due
    end
  end
  advance_those_let_through()
  local first = read('ZRANGE', 'timers', 0, 0, 'WITHSCORES')
  return {calls = found, wait = first[2] and math.max(0, first[2] - now)}
end

-- Forgets what outlived the calls that it points to.
function op.tidy(a)
  for _, state in ipairs({'succeeded', 'failed', 'cancelled', 'unknown'}) do
    write('ZREMRANGEBYSCORE', 'ended:' .. state, 0, now - a.keep)
  end
  write('ZREMRANGEBYRANK', 'ended:succeeded', 0, -a.listed - 1)
  for _, kind in ipairs({'outcome', 'dead'}) do
    local oldest = now - (kind == 'dead' and CALLBACK_MEMORY or a.keep)
    for _, agent in ipairs(read('ZRANGE', 'inboxes:' .. kind, 0, oldest, 'BYSCORE', 'LIMIT', 0, 1000)) do
      write('ZREMRANGEBYSCORE', inbox_key(kind, agent), 0, oldest)
      inbox_reindex(kind, agent)
    end
  end
end
