-- A gate lets so many calls through at a time and keeps the rest in line, first come first served.
-- A call passes three: its lane, the pacer (one at a time asks the rate limits), and the tool's max_in_flight.

local LANE, PACER, SLOT = 1, 2, 3

local function call_key(id)
  return 'call:' .. id
end

local function gate_key(call, stage)
  if stage == LANE then return 'lane:' .. call.lane end
  if stage == PACER then return 'pacer:' .. call.agent .. ':' .. call.tool .. (call.batch and ':batch' or '') end
  return 'slots:' .. call.tool
end

-- Widths are read when they are needed, so a change of the registry reaches calls that are in line already.
local function width_for(call, stage)
  if stage == PACER then return 1 end
  local limits = limits_of('tool:' .. call.tool)
  if stage == LANE then return call.width or limits.concurrency or 1 end
  return limits.max_in_flight or math.huge
end

local function load_gate(key)
  return load(key) or {inside = 0, waiting = 0, ticket = 0}
end

local function save_gate(key, gate)
  if gate.inside + gate.waiting > 0 then
    save(key, gate)
  elseif gate.seq then
    save(key, gate, SEQUENCE_MEMORY)
  else
    drop(key)
  end
end

-- Calls that were let through a gate and have yet to move on. A list, since recursion could run too deep.
local let_through = {}

local function enter(call, stage)
  local key = gate_key(call, stage)
  local gate = load_gate(key)
  local free = gate.waiting == 0 and gate.inside < width_for(call, stage)
  if free then
    gate.inside = gate.inside + 1
    call.inside[key] = stage
  else
    gate.waiting, gate.ticket = gate.waiting + 1, gate.ticket + 1
    write('ZADD', 'line:' .. key, gate.ticket, call.id)
    call.phase, call.line = 'in_line', stage
  end
  save(key, gate)
  return free
end

local function let_next_in(key, gate, stage)
  while gate.waiting > 0 do
    local id = read('ZRANGE', 'line:' .. key, 0, 0)[1]
    local call = load(call_key(id))
    if gate.inside >= width_for(call, stage) then break end
    write('ZREM', 'line:' .. key, id)
    gate.inside, gate.waiting = gate.inside + 1, gate.waiting - 1
    call.inside[key], call.line = stage, nil
    let_through[#let_through + 1] = call
  end
  save_gate(key, gate)
end

local function is_inside(call, stage)
  return call.inside[gate_key(call, stage)] ~= nil
end

local function leave(call, stage)
  local key = gate_key(call, stage)
  if call.inside[key] then
    local gate = load_gate(key)
    gate.inside, call.inside[key] = gate.inside - 1, nil
    let_next_in(key, gate, stage)
  end
end

local function leave_all(call)
  if call.line then
    local key = gate_key(call, call.line)
    local gate = load_gate(key)
    gate.waiting = gate.waiting - write('ZREM', 'line:' .. key, call.id)
    save_gate(key, gate)
    call.line = nil
  end
  for _, stage in pairs(call.inside) do leave(call, stage) end
end

local function take_sequence_number(call)
  if not call.seq and width_for(call, LANE) == 1 then
    local key = gate_key(call, LANE)
    local gate = load_gate(key)
    gate.seq = (gate.seq or 0) + 1
    call.seq = gate.seq
    save(key, gate)
  end
end

-- The tool never saw this number, so the next call takes it.
local function return_sequence_number(call)
  if call.seq and is_inside(call, LANE) then
    local gate = load_gate(gate_key(call, LANE))
    if gate.seq == call.seq then gate.seq = gate.seq - 1 end
  end
end
