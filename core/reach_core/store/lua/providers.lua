-- Which node has a socket that serves which capability, and how each provider has done.

function op.set_serving(a)
  write('DEL', 'serving:' .. node)
  if a.offers[1] then write('SET', 'serving:' .. node, cmsgpack.pack(a.offers), 'PX', NODE_MEMORY) end
  broadcast({kind = 'serving'})
end

-- With how long each node has been silent.
function op.serving()
  local found = {}
  for _, id in ipairs(live_nodes()) do found[#found + 1] = {id, now - last_seen(id), load('serving:' .. id) or {}} end
  return found
end

-- Adds each provider's latest calls to its record, in which older ones count for less and less.
function op.track_records(a)
  for offer, new in pairs(a.news) do
    local packed = read('HGET', 'track_records', offer)
    local record = packed and cmsgpack.unpack(packed) or {0, 0, 0}
    for index = 1, 3 do record[index] = record[index] * a.fade ^ new[1] + new[index] end
    write('HSET', 'track_records', offer, cmsgpack.pack(record))
  end
  for _, offer in ipairs(a.gone or {}) do write('HDEL', 'track_records', offer) end
  local flat, found = read('HGETALL', 'track_records'), {}
  for i = 1, #flat, 2 do found[#found + 1] = {flat[i], cmsgpack.unpack(flat[i + 1])} end
  return found
end
