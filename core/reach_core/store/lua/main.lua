-- Runs the operations. A node numbers its runs, and the reply to the last one that wrote is kept: when that reply
-- is lost and the run is sent again, nothing happens twice.

local last = read('HMGET', 'last_run:' .. node, 'number', 'reply')
if last[1] and tonumber(last[1]) >= number then return last[2] end

local results, faults = {}, {}
for index, request in ipairs(cmsgpack.unpack(ARGV[4])) do
  local ok, result = pcall(op[request[1]], request[2])
  if ok and let_through[1] then
    local moved, failure = pcall(advance_those_let_through)
    if not moved then ok, result, let_through = false, failure, {} end
  end
  if not ok then faults[#faults + 1] = {index - 1, type(result) == 'table' and result.err or tostring(result)} end
  results[index] = ok and result or false
end
flush_documents()
flush_outbox()
flush_mail()

local reply = cmsgpack.pack({results, mail[node], faults})
if wrote then
  write('HSET', 'last_run:' .. node, 'number', number, 'reply', reply)
  write('PEXPIRE', 'last_run:' .. node, NODE_MEMORY)
end
return reply
