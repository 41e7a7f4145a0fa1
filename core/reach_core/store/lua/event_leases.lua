-- Leasing events from a subscription's inbox, and what becomes of them: acknowledged, given back, or dead.
-- `held:INBOX` scores each key that has a list of its own by when it may go again; infinity while it is on a lease.

local function lease_key(inbox, lease_id)
  return 'lease:' .. inbox.id .. ':' .. lease_id
end

local function held_key(inbox, key)
  return 'held:' .. inbox.id .. ':' .. key
end

local function forget(inbox, entry)
  inbox.size, inbox.bytes = inbox.size - 1, inbox.bytes - #entry
end

local function bury(inbox, entry, reason)
  forget(inbox, entry)
  write('RPUSH', 'dead:' .. inbox.id, cmsgpack.pack({entry = entry, time = now, reason = reason}))
  inbox.dead_bytes = (inbox.dead_bytes or 0) + #entry
  while inbox.dead_bytes > INBOX_BYTES or read('LLEN', 'dead:' .. inbox.id) > DEAD_EVENTS do
    inbox.dead_bytes = inbox.dead_bytes - #cmsgpack.unpack(write('LPOP', 'dead:' .. inbox.id)).entry
  end
  emit('dlq', cjson.encode({id = inbox.id, time = now, kind = 'event', reason = reason,
                            agent_id = inbox.settings.agent, value = string.sub(entry, ATTEMPTS_END + 1)}))
end

-- Takes `acked` entries off a lease, and gives back those whose key has a verdict, in their order. Only the first
-- of a key is blamed, and only by a verdict with a reason. A key is free once the lease has none of it left.
local function settle(inbox, lease_id, acked, verdict_for)
  local lease, entries = inbox.leases[lease_id], load(lease_key(inbox, lease_id))
  local freed, first = {}, {}
  for _, index in ipairs(acked) do
    if entries[index] then
      forget(inbox, entries[index])
      freed[key_of(entries[index])], entries[index], lease.left = now, false, lease.left - 1
    end
  end
  for index, entry in ipairs(entries) do
    if entry then first[key_of(entry)] = first[key_of(entry)] or index end
  end
  for index = #entries, 1, -1 do
    local entry = entries[index]
    local key = entry and key_of(entry)
    local verdict = key and verdict_for(key)
    if verdict then
      entries[index], lease.left, freed[key] = false, lease.left - 1, now
      local attempts = tonumber(string.sub(entry, KEY_END + 1, ATTEMPTS_END))
      local blamed = verdict.reason and index == first[key]
      if blamed then
        attempts = attempts + 1
        entry = with_attempts(entry, attempts)
      end
      if blamed and (verdict.final or attempts >= inbox.settings.attempts) then
        bury(inbox, entry, verdict.reason)
      else
        write('LPUSH', held_key(inbox, key), entry)
        write('ZADD', 'held:' .. inbox.id, '+inf', key)
        freed[key] = now + (verdict.wait or math.min(60000, 500 * 2 ^ attempts))
      end
    elseif key then
      freed[key] = nil
    end
  end
  local any_held = read('EXISTS', 'held:' .. inbox.id) == 1
  for key, at in pairs(freed) do
    inbox.busy[key] = nil
    if any_held then write('ZADD', 'held:' .. inbox.id, 'XX', at, key) end
  end
  save(lease_key(inbox, lease_id), lease.left > 0 and entries)
  if lease.left == 0 then inbox.leases[lease_id] = nil end
end

local GONE, SILENT = {wait = 0}, {wait = 0, reason = 'not acknowledged within ack_timeout'}

local function give_back(inbox, lease_id, verdict)
  settle(inbox, lease_id, {}, function() return verdict end)
end

local function take_entries(inbox, lease_id, count, one_per_key)
  local held, taken = 'held:' .. inbox.id, {}
  for _, key in ipairs(read('ZRANGE', held, 0, now, 'BYSCORE', 'LIMIT', 0, count)) do
    if #taken == count then break end
    for _, entry in ipairs(write('LPOP', held_key(inbox, key), one_per_key and 1 or count - #taken)) do
      taken[#taken + 1] = entry
    end
    inbox.busy[key] = lease_id
    if read('EXISTS', held_key(inbox, key)) == 1 then write('ZADD', held, '+inf', key) else write('ZREM', held, key) end
  end
  local any_held = read('EXISTS', held) == 1
  while #taken < count and read('EXISTS', 'queue:' .. inbox.id) == 1 do
    for _, entry in ipairs(write('LPOP', 'queue:' .. inbox.id, count - #taken)) do
      local key = key_of(entry)
      local holder = inbox.busy[key]
      if (holder and (one_per_key or holder ~= lease_id)) or (any_held and read('ZSCORE', held, key)) then
        write('RPUSH', held_key(inbox, key), entry)
        write('ZADD', held, 'NX', '+inf', key)
        any_held = true
      else
        taken[#taken + 1], inbox.busy[key] = entry, lease_id
      end
    end
  end
  return taken
end

-- Leases up to `a.count`, less what the reader has out already. With nothing to give, it notes that the node
-- waits, and says how long until time alone could change that.
function op.lease_events(a)
  local inbox = load_inbox(a.id)
  if not inbox then return {entries = {}} end
  local count, changed, wake = a.count, false, math.huge
  for lease_id, lease in pairs(inbox.leases) do
    local gone = lease.node and not is_alive(lease.node)
    if gone or lease.ends <= now then
      give_back(inbox, lease_id, gone and GONE or SILENT)
      changed = true
    else
      wake = math.min(wake, lease.node and now + NODE_LEASE or lease.ends, lease.ends)
      if lease.reader == a.reader then count = count - lease.left end
    end
  end
  local lease_id = string.format('%d.%d', inbox.settings.since, inbox.leases_made + 1)
  local taken = count > 0 and take_entries(inbox, lease_id, count, a.one_per_key) or {}
  if taken[1] then
    inbox.leases_made = inbox.leases_made + 1
    inbox.leases[lease_id] = {reader = a.reader, node = a.attached and node or nil, left = #taken,
                              ends = now + inbox.settings.lease}
    save(lease_key(inbox, lease_id), taken)
    save_inbox(inbox)
    return {lease = lease_id, entries = {unpack(taken)}}
  end
  if changed or not inbox.waiting[node] then
    inbox.waiting[node] = true
    save_inbox(inbox)
  end
  local resting = count > 0 and read('ZRANGE', 'held:' .. a.id, 0, '(+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  wake = math.min(wake, tonumber(resting or math.huge))
  if inbox.settings.pushed then
    if wake < math.huge then write('ZADD', 'events_due', wake, a.id) else write('ZREM', 'events_due', a.id) end
  end
  return {entries = {}, wait = wake < math.huge and math.max(1, wake - now) or nil}
end

-- Gives how many entries it took off their leases. An ack shows that the reader works, so its other leases run anew.
function op.settle_events(a)
  local inbox, count, working = load_inbox(a.id), 0, {}
  for lease_id, said in pairs(inbox and a.leases or {}) do
    local lease = inbox.leases[lease_id]
    if lease then
      local entries, verdicts, before = load(lease_key(inbox, lease_id)), {}, lease.left
      for _, index in ipairs(said.failed) do
        if entries[index] then verdicts[key_of(entries[index])] = a.verdict end
      end
      settle(inbox, lease_id, said.acked, function(key) return verdicts[key] end)
      count = count + before - lease.left
      working[lease.reader] = true
    end
  end
  if count > 0 then
    for _, lease in pairs(inbox.leases) do
      if working[lease.reader] then lease.ends = now + inbox.settings.lease end
    end
    wake_readers(inbox)
    save_inbox(inbox)
  end
  return count
end

-- A reader that leaves uses up no attempts. One that held nothing wakes nobody, or a resting webhook would never rest.
function op.leave_inbox(a)
  local inbox, held_any = load_inbox(a.id), false
  for lease_id, lease in pairs(inbox and inbox.leases or {}) do
    if lease.reader == a.reader then
      give_back(inbox, lease_id, GONE)
      held_any = true
    end
  end
  if not held_any then return end
  wake_readers(inbox)
  save_inbox(inbox)
end

function op.inboxes_due(a)
  local ids = read('ZRANGE', 'events_due', 0, now, 'BYSCORE', 'LIMIT', 0, a.count)
  for _, id in ipairs(ids) do write('ZADD', 'events_due', now + NODE_LEASE, id) end
  return ids
end

function op.dead_events(a)
  local found = {}
  for index, packed in ipairs(read('LRANGE', 'dead:' .. a.id, 0, a.count - 1)) do found[index] = cmsgpack.unpack(packed) end
  return found
end

function op.redrive_events(a)
  local inbox = load_inbox(a.id)
  local dead = inbox and write('LPOP', 'dead:' .. a.id, DEAD_EVENTS)
  if not dead then return 0 end
  inbox.dead_bytes = 0
  for _, packed in ipairs(dead) do
    local entry = with_attempts(cmsgpack.unpack(packed).entry, 0)
    write('RPUSH', 'queue:' .. a.id, entry)
    inbox.size, inbox.bytes = inbox.size + 1, inbox.bytes + #entry
  end
  emit('audit', a.audit)
  wake_readers(inbox)
  save_inbox(inbox)
  return #dead
end
