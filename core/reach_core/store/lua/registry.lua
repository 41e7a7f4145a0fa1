-- The registry: a hash of entries, and the version at which each last changed, so that nodes fetch only the news.

local function registry_version()
  return tonumber(read('GET', 'registry:version') or 0)
end

-- What the script needs to know of a tool or agent, in a small document of its own.
local function limits_of(entry)
  return load('limits:' .. entry) or {}
end

function op.registry_since(a)
  local version = registry_version()
  local whole = a.version == 0 or a.version > version
  local names = whole and read('HKEYS', 'registry') or read('ZRANGE', 'registry:changes', a.version + 1, '+inf', 'BYSCORE')
  local entries = {}
  for index, name in ipairs(names) do entries[index] = {name, read('HGET', 'registry', name) or ''} end
  return {version = version, whole = whole, entries = entries}
end

function op.registry_change(a)
  if registry_version() ~= a.version then return false end
  local version = write('INCR', 'registry:version')
  for _, change in ipairs(a.changes) do
    if change.value then
      write('HSET', 'registry', change.entry, change.value)
    else
      write('HDEL', 'registry', change.entry)
    end
    write('ZADD', 'registry:changes', version, change.entry)
    if change.limited then save('limits:' .. change.limited, change.limits or false) end
    if change.inbox then configure_inbox(change.inbox, change.inbox_settings) end
    emit('registry', change.record)
  end
  for _, record in ipairs(a.audit) do emit('audit', record) end
  broadcast({kind = 'registry'})
  return true
end
