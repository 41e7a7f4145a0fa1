-- Inboxes: per kind and agent, a bounded set of ids, each hidden until a time. A lease hides an id for a while
-- and an ack removes it, so whatever a reader drops comes back.

local function inbox_key(kind, agent)
  return 'inbox:' .. kind .. ':' .. agent
end

local function inbox_put(kind, agent, id, delay)
  write('ZADD', inbox_key(kind, agent), now + delay, id)
  write('ZADD', 'inboxes:' .. kind, 'LT', now + delay, agent)
end

local function inbox_remove(kind, agent, id)
  return write('ZREM', inbox_key(kind, agent), id) == 1
end

-- Brings the time at which the inbox is next worth a look up to date.
local function inbox_reindex(kind, agent)
  local first = read('ZRANGE', inbox_key(kind, agent), 0, 0, 'WITHSCORES')
  if first[2] then
    write('ZADD', 'inboxes:' .. kind, first[2], agent)
  else
    write('ZREM', 'inboxes:' .. kind, agent)
  end
end

-- Offers visible ids to `accept`, until it returns false. Those it takes are hidden for `lease`.
local function inbox_lease(kind, agent, count, lease, accept)
  local key = inbox_key(kind, agent)
  for _, id in ipairs(read('ZRANGE', key, 0, now, 'BYSCORE', 'LIMIT', 0, count)) do
    write('ZADD', key, now + lease, id)
    if not accept(id) then break end
  end
  inbox_reindex(kind, agent)
end
