-- A call's record, from admission to its end.
--
-- While open, a call is in one phase:
--   logged   recorded, and on its way through Kafka
--   in_line  waiting at a gate
--   resting  waiting for a rate limit, or before another attempt
--   ready    through every gate, waiting for a node to start it
--   running  started; only the holder of `token` may end it
--   parked   a long-running tool has taken the job
--
-- A `stored` call has its parameters here, and any stream processor runs it. Any other is run by a node that
-- holds its parameters: the one that admitted it, or one that a repeat arrived on.

local WATCHES, HOLDS = 1, 2
local tokens_made = 0

local function new_token()
  tokens_made = tokens_made + 1
  return node .. '.' .. number .. '.' .. tokens_made
end

local function move(call, state)
  assert(state == call.state or TRANSITIONS[call.state][state], 'illegal transition')
  call.state = state
end

local function set_timer(call, at)
  write('ZADD', 'timers', at, call.id)
end

local function status(call, whole)
  return {
    kind = 'update', id = call.id, state = call.state, phase = call.phase, outcome = call.outcome,
    progress = call.progress, token = call.token, ran = call.ran,
    call = whole and call.call or nil, notes = call.notes, job = whole and call.job or nil,
  }
end

local function tell_watchers(call, except)
  local message
  for watcher in pairs(call.nodes) do
    if watcher ~= except then
      message = message or status(call)
      post(watcher, message)
    end
  end
end

local function watch(call, interest)
  if call.phase and (call.nodes[node] or 0) < interest then
    call.nodes[node] = interest
    save(call_key(call.id), call)
  end
end

local function count_in_backlog(call, sign)
  local key = 'backlog:' .. call.agent
  local backlog = load(key) or {calls = 0, bytes = 0}
  backlog.calls, backlog.bytes = backlog.calls + sign, backlog.bytes + sign * call.size
  save(key, backlog.calls > 0 and backlog)
  call.in_backlog = sign > 0 or nil
end

local function renew_lease(call)
  local lease = (limits_of('tool:' .. call.tool).attempt or 0) + LEASE_MARGIN
  call.lease = now + lease
  -- A stored read is run again as soon as its node is dead, so it is looked at sooner.
  set_timer(call, call.stored and not call.write and now + math.min(lease, NODE_LEASE) or call.lease)
end

local function start(call)
  move(call, 'running')
  call.phase, call.token, call.node = 'running', new_token(), node
  if call.in_backlog then count_in_backlog(call, -1) end
  take_sequence_number(call)
  renew_lease(call)
  local grant = {kind = 'run', id = call.id, token = call.token, seq = call.seq, ran = call.ran,
                 in_doubt = call.in_doubt, setbacks = call.setbacks}
  if call.stored then
    grant.call, grant.params, room = call.call, read('GET', 'params:' .. call.id), room - 1
  end
  call.ran = true
  post(node, grant)
  tell_watchers(call, node)
  save(call_key(call.id), call)
end

-- When a ready call is given up because every node that held it has died and no repeat has come.
local function abandoned_at(call)
  local latest = 0
  for holder, interest in pairs(call.nodes) do
    if interest == HOLDS then latest = math.max(latest, last_seen(holder)) end
  end
  return call.redelivered and call.deadline or math.min(call.deadline, latest + ORPHAN_PATIENCE)
end

local function offer(call)
  call.phase = 'ready'
  if now >= call.deadline then
    set_timer(call, now)
  elseif call.stored then
    if room > 0 then return start(call) end
    write('RPUSH', 'ready', call.id)
    set_timer(call, call.deadline)
  elseif call.nodes[node] == HOLDS then
    start(call)
  else
    for holder, interest in pairs(call.nodes) do
      if interest == HOLDS then post(holder, {kind = 'turn', id = call.id}) end
    end
    set_timer(call, abandoned_at(call))
  end
end

local function rest(call, wait)
  call.phase = 'resting'
  set_timer(call, math.min(now + wait, call.deadline))
end

-- Moves a call on as far as the gates and limits allow.
local function advance(call)
  save(call_key(call.id), call)
  if not (is_inside(call, LANE) or enter(call, LANE)) then return end
  if call.unpaid then
    if not (is_inside(call, PACER) or enter(call, PACER)) then return end
    local wait = charge(call.agent, call.tool, call.batch and BATCH_SPARE or 0)
    -- Limits can change, so a long wait is taken in parts.
    if wait > 0 then return rest(call, math.min(wait, 1000)) end
    call.unpaid = nil
    leave(call, PACER)
  end
  if limits_of('tool:' .. call.tool).max_in_flight and not (is_inside(call, SLOT) or enter(call, SLOT)) then return end
  offer(call)
end

local function advance_those_let_through()
  local index = 1
  while let_through[index] do
    advance(let_through[index])
    index = index + 1
  end
  if index > 1 then let_through = {} end
end

local function retain(call, lifetime)
  save(call_key(call.id), call, lifetime)
  if call.folder then write('ZADD', 'blobs', now + lifetime, call.folder) end
end

local function join(call, a)
  if not call.phase then return status(call, true) end
  local holds = a.route == 'here' and not call.stored and (call.state == 'queued' or a.redelivered)
  watch(call, holds and HOLDS or WATCHES)
  if holds and a.deadline > call.deadline then
    call.deadline, call.waiter = a.deadline, a.id
    save(call_key(call.id), call)
  end
  local joined = status(call, true)
  joined.held = holds
  -- Kafka hands a record over again only when its partition has a new owner, who therefore takes the call.
  if holds and (call.phase == 'ready' or call.phase == 'running') then start(call) end
  return joined
end

local function earlier_call(a)
  local own = a.batch and load(call_key(a.id))
  if own then return own end
  local id = a.id
  if a.request then id = read('GET', 'request:' .. a.request) end
  local call = id and load(call_key(id))
  -- A key derived from the parameters cannot be changed by the caller, so a call that never ran must not use it up.
  if call and a.derived and not call.phase and not call.ran then return nil end
  return call
end

function op.may_have_run(a)
  local call = earlier_call(a)
  return call and (call.phase ~= nil or call.ran) or false
end

function op.admit(a)
  if a.batch and (load('batch:' .. a.batch) or {}).token ~= a.batch_token then return {refusal = 'superseded'} end
  local earlier = earlier_call(a)
  if earlier then
    if earlier.fingerprint ~= a.fingerprint then return {refusal = 'conflict', id = earlier.id} end
    return join(earlier, a)
  end
  if a.closed then return {refusal = 'closed', cause = a.closed} end
  if now >= a.deadline then return {refusal = 'late'} end
  local counted = a.request and not a.batch
  local backlog = counted and load('backlog:' .. a.agent)
  if backlog and (backlog.calls >= MAX_BACKLOG_CALLS or backlog.bytes + a.size > MAX_BACKLOG_BYTES) then
    return {refusal = 'backlog_full'}
  end
  if a.route == 'here' then
    local wait, cause = charge(a.agent, a.tool, 0)
    if wait > 0 then return over_limit(wait, cause) end
  end

  local call = {
    id = a.id, call = a.call, agent = a.agent, tool = a.tool, request = a.request, fingerprint = a.fingerprint,
    state = 'queued', phase = 'logged', token = '', deadline = a.deadline, keep = a.keep, size = a.size,
    lane = a.lane, width = a.width, write = a.write, batch = a.batch, callback = a.callback, inside = {},
    redelivered = a.redelivered, nodes = {[node] = a.route == 'here' and HOLDS or WATCHES},
  }
  if a.route == 'here' then call.waiter = a.id else call.stored, call.unpaid = true, true end
  if a.push == 'asker' then
    call.push = ASKER_PRIORITY
  elseif a.push == 'any' and is_present(a.agent) then
    call.push = 0
  end
  if a.request then write('SET', 'request:' .. a.request, a.id) end
  if a.params then
    write('SET', 'params:' .. a.id, a.params)
    call.has_params = true
  end
  save(call_key(a.id), call)
  if a.route ~= 'kafka' then advance(call) end
  if call.state == 'queued' then
    if counted then count_in_backlog(call, 1) end
    if call.phase == 'logged' or call.phase == 'in_line' then set_timer(call, call.deadline) end
  end
  return {id = a.id, state = call.state, phase = call.phase, held = a.route == 'here'}
end

-- The dispatcher hands a logged call over. A copy of one that has moved on, or has no record, is dropped.
function op.enqueue(a)
  local call = load(call_key(a.id))
  if call and call.phase == 'logged' then
    write('SET', 'params:' .. a.id, a.params)
    call.has_params, call.token = true, new_token()
    advance(call)
  end
end

function op.claim(a)
  local call = load(call_key(a.id))
  if call and call.phase == 'ready' and not call.stored and now < call.deadline then start(call) end
end

-- The open call, if `a.token` is still its token.
local function fenced(a)
  local call = load(call_key(a.id))
  if call and call.phase and call.token == a.token then return call end
end

function op.renew(a)
  local call = fenced(a)
  if not call then return false end
  call.report = a.report or call.report
  renew_lease(call)
  save(call_key(a.id), call)
  return true
end

function op.requeue(a)
  local call = fenced(a)
  if not call then return false end
  move(call, 'queued')
  call.token, call.ran, call.in_doubt, call.setbacks = new_token(), a.ran, a.in_doubt, a.setbacks
  call.stored, call.unpaid, call.waiter = true, true, nil
  call.deadline = math.max(call.deadline, a.deadline or 0)
  leave(call, SLOT)
  rest(call, a.wait)
  tell_watchers(call)
  save(call_key(a.id), call)
  return true
end

function op.park(a)
  local call = fenced(a)
  if not call then return false end
  leave_all(call)
  call.phase, call.job, call.heard = 'parked', a.job, (a.heard or not call.heard) and now or call.heard
  set_timer(call, now + a.wait)
  if a.progress and a.progress ~= call.progress then
    call.progress = a.progress
    tell_watchers(call)
  end
  save(call_key(a.id), call)
  return true
end

function op.progress(a)
  local call = fenced(a)
  if not call then return false end
  call.progress, call.heard = a.progress or call.progress, now
  tell_watchers(call)
  save(call_key(a.id), call)
  return true
end

function op.finish(a)
  local call = fenced(a)
  if not call or (a.waiter and a.waiter ~= call.waiter) then return false end
  move(call, a.state)
  if not a.ran then return_sequence_number(call) end
  leave_all(call)
  if call.in_backlog then count_in_backlog(call, -1) end
  if call.has_params then write('DEL', 'params:' .. a.id) end
  if a.abort and call.phase == 'running' then post(call.node, {kind = 'abort', id = a.id}) end
  write('ZREM', 'timers', a.id)
  emit('audit', a.audit)
  if a.event then emit('events', registry_version() .. ' ' .. a.event) end

  local ended = {
    id = a.id, call = call.call, agent = call.agent, tool = call.tool, fingerprint = call.fingerprint,
    state = a.state, outcome = a.outcome, ran = a.ran, folder = a.folder, report = call.report, nodes = call.nodes,
    job = a.state == 'cancelled' and call.job or nil,
  }
  tell_watchers(ended, node)
  ended.nodes = nil
  if call.keep == 0 then
    drop(call_key(a.id))
    return true
  end
  retain(ended, call.callback and call.keep + CALLBACK_MEMORY or call.keep)
  if call.request then write('PEXPIRE', 'request:' .. call.request, call.keep) end
  if not (call.batch and a.state == 'succeeded') then write('ZADD', 'ended:' .. a.state, now, a.id) end
  if call.push then inbox_put('outcome', call.agent, a.id, call.push) end
  if call.callback then
    ended.keep = call.keep
    inbox_put('callback', call.agent, a.id, 0)
  end
  return true
end

function op.get(a)
  local call = load(call_key(a.id))
  if not call or call.keep == 0 or (a.agent and a.agent ~= call.agent) or (a.report and a.report ~= call.report) then
    return {refusal = 'not_found'}
  end
  if a.watch then watch(call, WATCHES) end
  return status(call, true)
end

function op.add_note(a)
  local key = call_key(a.id)
  local call = load(key)
  if not call or call.state ~= 'unknown' or #(call.notes or {}) >= MAX_NOTES then return false end
  call.notes = call.notes or {}
  call.notes[#call.notes + 1] = a.note
  save(key, call, lifetimes[key] or read('PTTL', key))
  emit('audit', a.audit)
  return true
end

-- One page of an index, newest first, without results. A page can be empty although more follow.
function op.list(a)
  local index = a.ended and 'ended:' .. a.state or 'timers'
  local ids, found = read('ZRANGE', index, a.offset, a.offset + a.count - 1, 'REV'), {}
  for _, id in ipairs(ids) do
    local call = load(call_key(id))
    if call and call.keep ~= 0 and call.state == a.state
        and (a.agent or call.agent) == call.agent and (a.tool or call.tool) == call.tool then
      found[#found + 1] = status(call, true)
      if call.state == 'succeeded' then found[#found].outcome = nil end
    end
  end
  return {calls = found, more = #ids == a.count}
end
