-- Which nodes are alive, which agents are connected to them, and which of them has a duty.

local function last_seen(id)
  return id == node and now or tonumber(read('ZSCORE', 'nodes', id) or 0)
end

local function is_alive(id)
  return last_seen(id) > now - NODE_LEASE
end

local function live_nodes()
  return read('ZRANGE', 'nodes', now - NODE_LEASE, '+inf', 'BYSCORE')
end

local function broadcast(message)
  for _, id in ipairs(live_nodes()) do post(id, message) end
end

local function is_present(agent)
  for _, id in ipairs(live_nodes()) do
    if read('ZSCORE', 'present:' .. id, agent) then return true end
  end
  return false
end

function op.tick(a)
  write('ZADD', 'nodes', now, node)
  write('ZREMRANGEBYSCORE', 'nodes', 0, now - NODE_MEMORY)
  write('SET', 'roles:' .. node, a.roles, 'PX', NODE_MEMORY)
  write('PEXPIRE', 'present:' .. node, NODE_MEMORY)
  write('PEXPIRE', 'serving:' .. node, NODE_MEMORY)
  write('XTRIM', 'mail:' .. node, 'MINID', a.unread)
  write('SET', 'format', FORMAT, 'NX')
  return {now = now, outbox = outbox_size(), format = tonumber(read('GET', 'format'))}
end

function op.nodes()
  local found = {}
  for index, id in ipairs(live_nodes()) do found[index] = {id, read('GET', 'roles:' .. id) or ''} end
  return found
end

function op.set_present(a)
  if a.sockets > 0 then
    write('ZADD', 'present:' .. node, a.sockets, a.agent)
    write('PEXPIRE', 'present:' .. node, NODE_MEMORY)
  else
    write('ZREM', 'present:' .. node, a.agent)
  end
end

function op.presence()
  local found = {}
  for _, id in ipairs(live_nodes()) do
    local flat = read('ZRANGE', 'present:' .. id, 0, -1, 'WITHSCORES')
    for i = 1, #flat, 2 do found[#found + 1] = {flat[i], tonumber(flat[i + 1])} end
  end
  return found
end

-- A duty only saves doing work twice: whatever is done under one is safe to repeat.
function op.take_duty(a)
  local holder = read('GET', 'duty:' .. a.duty)
  if holder == node then return true end
  if holder and is_alive(holder) then return false end
  write('SET', 'duty:' .. a.duty, node)
  return true
end
