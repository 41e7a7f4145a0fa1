-- A subscription's inbox: a bounded queue of events, leased in batches, with each key in one lease at a time.
--
-- An entry is its key's digest, the count of its failed attempts, and the event. An entry whose key is out on a
-- lease, or resting after a failure, moves to a list of that key's own, so that it holds up no other key.
-- A full inbox takes nothing more from a partition, and notes from where it must catch up.

local KEY_END, ATTEMPTS_END = 16, 19

local function key_of(entry)
  return string.sub(entry, 1, KEY_END)
end

local function with_attempts(entry, attempts)
  return key_of(entry) .. string.format('%03d', attempts) .. string.sub(entry, ATTEMPTS_END + 1)
end

local function load_inbox(id)
  return load('events:' .. id)
end

local function save_inbox(inbox)
  save('events:' .. inbox.id, inbox)
  if next(inbox.behind) and inbox.size <= INBOX_EVENTS / 2 and inbox.bytes <= INBOX_BYTES / 2 then
    write('ZADD', 'events_behind', 'LT', now, inbox.id)
  end
end

local function wake_readers(inbox)
  for reader_node in pairs(inbox.waiting) do post(reader_node, {kind = 'events', id = inbox.id}) end
  inbox.waiting = {}
  if inbox.settings.pushed and inbox.size > 0 then write('ZADD', 'events_due', 'LT', now, inbox.id) end
end

-- Follows the registry: an inbox is made, changed and deleted with its subscription.
local function configure_inbox(id, settings)
  local inbox = load_inbox(id)
  if settings then
    inbox = inbox or {id = id, size = 0, bytes = 0, leases_made = 0, leases = {}, busy = {}, waiting = {},
                      next = {}, behind = {}, missed = {}}
    inbox.settings = settings
    wake_readers(inbox)
    return save_inbox(inbox)
  end
  if not inbox then return end
  for _, key in ipairs(read('ZRANGE', 'held:' .. id, 0, -1)) do write('DEL', 'held:' .. id .. ':' .. key) end
  for lease_id in pairs(inbox.leases) do drop('lease:' .. id .. ':' .. lease_id) end
  for _, name in ipairs({'held:', 'queue:', 'dead:'}) do write('DEL', name .. id) end
  write('ZREM', 'events_due', id)
  write('ZREM', 'events_behind', id)
  drop('events:' .. id)
end

-- Appends entries, and gives the offset of the first that did not fit.
local function append(inbox, a, indexes, from)
  local taken, refused = {}, nil
  for _, index in ipairs(indexes) do
    if a.offsets[index] >= from then
      if a.full or inbox.size >= INBOX_EVENTS or inbox.bytes >= INBOX_BYTES then
        refused = a.offsets[index]
        break
      end
      taken[#taken + 1] = a.entries[index]
      inbox.size, inbox.bytes = inbox.size + 1, inbox.bytes + #a.entries[index]
    end
  end
  if taken[1] then
    write('RPUSH', 'queue:' .. inbox.id, unpack(taken))
    wake_readers(inbox)
  end
  return refused
end

-- Offsets that an inbox has had are skipped, so a fan-out that repeats itself after a crash adds nothing twice.
function op.fan_out(a)
  local partition = 'p' .. a.partition
  for id, indexes in pairs(a.targets) do
    local inbox = load_inbox(id)
    local beyond = a.offsets[indexes[#indexes]] + 1
    if inbox and beyond > (inbox.next[partition] or 0) then
      inbox.behind[partition] = inbox.behind[partition] or append(inbox, a, indexes, inbox.next[partition] or 0)
      if inbox.behind[partition] then
        inbox.missed[partition] = math.max(beyond, inbox.missed[partition] or 0)
      else
        inbox.next[partition] = beyond
      end
      save_inbox(inbox)
    end
  end
end

local function stretches_of(inbox)
  local found = {}
  for partition, from in pairs(inbox.behind) do
    found[#found + 1] = {tonumber(string.sub(partition, 2)), from, inbox.missed[partition]}
  end
  return found
end

function op.inboxes_behind(a)
  local found = {}
  for _, id in ipairs(read('ZRANGE', 'events_behind', 0, now, 'BYSCORE', 'LIMIT', 0, a.count)) do
    write('ZADD', 'events_behind', now + a.lease, id)
    local inbox = load_inbox(id)
    found[#found + 1] = {id = id, room = INBOX_EVENTS - inbox.size, stretches = stretches_of(inbox)}
  end
  return found
end

-- Adds what the log holds from `a.from` up to `a.to`, unless the inbox has moved since it was asked.
function op.catch_up(a)
  local inbox, partition = load_inbox(a.id), 'p' .. a.partition
  if not inbox or inbox.behind[partition] ~= a.from then return end
  local indexes = {}
  for index = 1, #a.entries do indexes[index] = index end
  local reached = append(inbox, a, indexes, 0) or a.to
  if reached >= inbox.missed[partition] then
    inbox.next[partition] = math.max(reached, inbox.next[partition] or 0)
    inbox.behind[partition], inbox.missed[partition] = nil, nil
  else
    inbox.behind[partition] = reached
  end
  write('ZREM', 'events_behind', a.id)
  save_inbox(inbox)
end

function op.replay(a)
  local inbox = load_inbox(a.id)
  if not inbox then return end
  for _, stretch in ipairs(a.stretches) do
    local partition = 'p' .. stretch[1]
    inbox.behind[partition] = math.min(stretch[2], inbox.behind[partition] or math.huge)
    inbox.missed[partition] = math.max(stretch[3], inbox.missed[partition] or 0, inbox.next[partition] or 0)
  end
  emit('audit', a.audit)
  save_inbox(inbox)
end

function op.inbox_states(a)
  local found = {}
  for index, id in ipairs(a.ids) do
    local inbox, behind, leased = load_inbox(id) or {size = 0, behind = {}, leases = {}}, 0, 0
    for partition, from in pairs(inbox.behind) do behind = behind + inbox.missed[partition] - from end
    for _, lease in pairs(inbox.leases) do leased = leased + lease.left end
    found[index] = {lag = inbox.size + behind, in_flight = leased, dead = read('LLEN', 'dead:' .. id)}
  end
  return found
end
