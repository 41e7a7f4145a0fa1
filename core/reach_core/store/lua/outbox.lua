-- Records on their way to Kafka, appended in the same run as the change that they describe.
-- A stream entry holds the records of one run, and its id is the count of all records so far.

local outgoing = {}

local function emit(topic, record)
  outgoing[#outgoing + 1] = {topic, record}
end

local function outbox_size()
  return (read('GET', 'outbox:added') or 0) - (read('GET', 'outbox:moved') or 0)
end

local function flush_outbox()
  if #outgoing > 0 then
    local count = write('INCRBY', 'outbox:added', #outgoing)
    write('XADD', 'outbox', string.format('%d-0', count), 'records', cmsgpack.pack(outgoing))
  end
end

function op.emit(a)
  for _, record in ipairs(a.records) do emit(a.topic, record) end
end

function op.outbox_moved(a)
  if a.count > tonumber(read('GET', 'outbox:moved') or 0) then
    write('SET', 'outbox:moved', a.count)
    write('XTRIM', 'outbox', 'MINID', string.format('%d-1', a.count))
  end
end
