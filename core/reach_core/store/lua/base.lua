-- What every operation builds on. The files of this folder are joined into one script, which runs a list of
-- operations for one node. script.py sets the constants in upper case.

local root = KEYS[1]
local node, number, room = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local exact_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(exact_now)
local op = {}

local function read(command, key, ...)
  return redis.call(command, root .. key, ...)
end

local wrote = false
local function write(command, key, ...)
  wrote = true
  return redis.call(command, root .. key, ...)
end

-- Documents are MessagePack tables. Each is read at most once a run, and written once at its end.
local documents, lifetimes, absent = {}, {}, {}

local function load(key)
  local document = documents[key]
  if document == nil then
    local packed = read('GET', key)
    document = packed and cmsgpack.unpack(packed)
    documents[key], absent[key] = document, not packed or nil
  end
  return document
end

-- A lifetime of 0 is for good.
local function save(key, document, lifetime)
  documents[key], lifetimes[key] = document, lifetime or 0
end

local function drop(key)
  save(key, false)
end

local function flush_documents()
  for key, lifetime in pairs(lifetimes) do
    local document = documents[key]
    if not document then
      if not absent[key] then write('DEL', key) end
    elseif lifetime > 0 then
      write('SET', key, cmsgpack.pack(document), 'PX', lifetime)
    else
      write('SET', key, cmsgpack.pack(document))
    end
  end
end

-- Mail for this node goes back in the reply; for others, into their streams.
local mail = {[node] = {}}

local function post(recipient, message)
  local box = mail[recipient] or {}
  box[#box + 1] = message
  mail[recipient] = box
end

local function flush_mail()
  for recipient, box in pairs(mail) do
    if recipient ~= node then
      write('XADD', 'mail:' .. recipient, '*', 'messages', cmsgpack.pack(box))
      write('PEXPIRE', 'mail:' .. recipient, NODE_MEMORY)
    end
  end
end

function op.post(a)
  post(a.to, a.message)
end
