-- A batch: its input is a blob, and its record is a cursor into it, with the list of output parts saved so far.
-- One stream processor at a time runs it, under a token that also fences the admission of its items.

local function batch_key(id)
  return 'batch:' .. id
end

local function parts_key(batch, round)
  return 'parts:' .. batch.id .. ':' .. round
end

local function open_batch(batch, deadline)
  batch.state, batch.deadline, batch.cursor, batch.saved, batch.counts = 'running', deadline, 0, '{}', '{}'
  batch.cancelling, batch.node, batch.token = nil, nil, nil
  write('SADD', 'batches', batch.id)
  write('SADD', 'batches:' .. batch.agent, batch.id)
  write('ZADD', 'blobs', '+inf', batch.folder)
  if batch.request then write('SET', 'batch_request:' .. batch.request, batch.id) end
  save(batch_key(batch.id), batch)
end

local function own_batch(a)
  local batch = load(batch_key(a.id))
  if batch and (a.agent or batch.agent) == batch.agent then return batch end
end

function op.batch_create(a)
  local batch = a.batch
  local earlier = batch.request and read('GET', 'batch_request:' .. batch.request)
  earlier = earlier and load(batch_key(earlier))
  if earlier then return earlier.fingerprint == batch.fingerprint and {batch = earlier} or {refusal = 'conflict'} end
  if read('SCARD', 'batches:' .. batch.agent) >= a.most then return {refusal = 'backlog_full'} end
  open_batch(batch, batch.deadline)
  emit('audit', a.audit)
  return {batch = batch}
end

function op.batch_get(a)
  local batch = own_batch(a)
  return batch and {batch = batch} or {refusal = 'not_found'}
end

function op.batch_parts(a)
  return read('LRANGE', parts_key(a, a.round), 0, -1)
end

function op.batch_cancel(a)
  local batch = own_batch(a)
  if not batch then return {refusal = 'not_found'} end
  if batch.state == 'running' and not batch.cancelling then
    batch.cancelling = true
    save(batch_key(a.id), batch)
    emit('audit', a.audit)
  end
  return {batch = batch}
end

function op.batch_retry(a)
  local batch = own_batch(a)
  if not batch then return {refusal = 'not_found'} end
  if batch.state == 'running' then return {refusal = 'running'} end
  if read('SCARD', 'batches:' .. batch.agent) >= a.most then return {refusal = 'backlog_full'} end
  write('PERSIST', parts_key(batch, batch.round))
  batch.round, batch.spec = batch.round + 1, a.spec
  open_batch(batch, a.deadline)
  emit('audit', a.audit)
  return {batch = batch}
end

-- Takes one batch that no live node runs. `a.running` are those that this node does run.
function op.batch_take(a)
  for _, id in ipairs(read('SMEMBERS', 'batches')) do
    local batch = load(batch_key(id))
    if not batch.node or not is_alive(batch.node) or (batch.node == node and not a.running[id]) then
      batch.resumed, batch.node, batch.token = batch.node ~= nil, node, new_token()
      save(batch_key(id), batch)
      return {batch = batch}
    end
  end
  return {refusal = 'not_found'}
end

-- Reports progress. With a part, it moves the cursor and forgets the calls that the part now speaks for.
function op.batch_save(a)
  local batch = load(batch_key(a.id))
  if not batch or batch.token ~= a.token then return {refusal = 'superseded'} end
  if not (a.part or a.state) and batch.counts == a.counts and batch.paused == a.paused then return {batch = batch} end
  batch.counts, batch.paused = a.counts, a.paused
  if a.part then
    write('RPUSH', parts_key(batch, batch.round), a.part)
    batch.cursor, batch.saved = a.cursor, a.saved
    for _, id in ipairs(a.forget) do
      drop(call_key(id))
      if a.any_failed then write('ZREM', 'ended:failed', id) end
    end
  end
  if not a.state then
    save(batch_key(a.id), batch)
    return {batch = batch}
  end
  batch.state, batch.token, batch.paused = a.state, nil, nil
  write('SREM', 'batches', a.id)
  write('SREM', 'batches:' .. batch.agent, a.id)
  write('DEL', parts_key(batch, batch.round - 1))
  write('PEXPIRE', parts_key(batch, batch.round), a.keep)
  write('ZADD', 'blobs', now + a.keep, batch.folder)
  if batch.request then write('PEXPIRE', 'batch_request:' .. batch.request, a.keep) end
  save(batch_key(a.id), batch, a.keep)
  emit('audit', a.audit)
  return {batch = batch}
end
