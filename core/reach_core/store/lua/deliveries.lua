-- The readers of the inboxes: outcomes for sockets, callbacks, and the callbacks that were given up.

local function lease_calls(kind, agents, a)
  local found, bytes, busy = {}, 0, a.busy or {}
  for _, agent in ipairs(agents) do
    local count = math.min(a.each - (busy[agent] or 0), a.count - #found)
    if count > 0 and bytes < a.bytes then
      inbox_lease(kind, agent, count, a.lease, function(id)
        local call = load(call_key(id))
        if call then
          found[#found + 1], bytes = status(call, true), bytes + #call.outcome
          found[#found].setbacks = call.failed_callbacks
        else
          inbox_remove(kind, agent, id)
        end
        return bytes < a.bytes
      end)
    end
  end
  return found
end

-- Outcomes that no socket has had yet, of the agents connected to this node.
function op.lease_outcomes(a)
  local agents = {}
  local flat = redis.call('ZINTER', 2, root .. 'inboxes:outcome', root .. 'present:' .. node, 'WEIGHTS', 1, 0, 'WITHSCORES')
  for i = 1, #flat, 2 do
    if tonumber(flat[i + 1]) <= now then agents[#agents + 1] = flat[i] end
  end
  return lease_calls('outcome', agents, a)
end

function op.ack_outcome(a)
  inbox_remove('outcome', a.agent, a.id)
end

function op.lease_callbacks(a)
  return lease_calls('callback', read('ZRANGE', 'inboxes:callback', 0, now, 'BYSCORE', 'LIMIT', 0, 1000), a)
end

-- After an attempt: delivered, or to be tried again after `wait`, or dead.
function op.callback_tried(a)
  local key = call_key(a.id)
  local call = load(key)
  if not (inbox_remove('callback', a.agent, a.id) and call) then return end
  if not a.failure then
    write('PEXPIRE', key, call.keep)
    if lifetimes[key] then lifetimes[key] = call.keep end
    if call.folder then write('ZADD', 'blobs', now + call.keep, call.folder) end
    return
  end
  call.failed_callbacks, call.callback_failure = (call.failed_callbacks or 0) + 1, a.failure
  retain(call, call.keep + CALLBACK_MEMORY + (a.wait or 0))
  if a.wait then
    inbox_put('callback', a.agent, a.id, a.wait)
  else
    inbox_put('dead', a.agent, a.id, 0)
    emit('dlq', a.dead_letter)
  end
end

local function each_dead_letter(a, visit)
  local left = a.count
  for _, agent in ipairs(a.agent and {a.agent} or read('ZRANGE', 'inboxes:dead', 0, -1)) do
    local flat = read('ZRANGE', inbox_key('dead', agent), 0, a.before or '+inf', 'BYSCORE', 'LIMIT', 0, left, 'WITHSCORES')
    for i = 1, #flat, 2 do visit(agent, flat[i], tonumber(flat[i + 1])) end
    left = left - #flat / 2
    if left <= 0 then return end
  end
end

function op.dead_letters(a)
  local found = {}
  each_dead_letter(a, function(_, id, time)
    local call = load(call_key(id))
    if call then
      found[#found + 1] = {call = call.call, time = time, attempts = call.failed_callbacks, reason = call.callback_failure}
    end
  end)
  return found
end

function op.redrive(a)
  local count = 0
  a.before = a.before or now
  local function redrive(agent, id)
    local call = load(call_key(id))
    if inbox_remove('dead', agent, id) and call then
      call.failed_callbacks, count = nil, count + 1
      retain(call, call.keep + CALLBACK_MEMORY)
      inbox_put('callback', agent, id, 0)
    end
  end
  if not a.id then
    each_dead_letter(a, redrive)
  elseif load(call_key(a.id)) then
    local owner = load(call_key(a.id)).agent
    if (a.agent or owner) == owner then redrive(owner, a.id) end
  end
  if count > 0 then emit('audit', a.audit) end
  return {count = count, before = a.before}
end
