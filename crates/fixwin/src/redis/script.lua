-- Runs a batch of jobs in order. It reads every key first and writes last, because a script that
-- fails halfway is not rolled back.
--
-- KEYS     each key of the batch, once
-- ARGV[1]  the jobs, packed by batch.rs
-- ARGV[2…] TTLs in seconds, which the jobs refer to by position
-- Reply    the time in seconds and microseconds; then, unless the batch is turned back, a 1, and
--          for each entry twice its count before the job, plus 1 if it was spent
local SPEND, PEEK, REFUND, PROBE = 0, 1, 2, 3
local call, read, program = redis.call, struct.unpack, ARGV[1]

local reply = call('TIME')
local now = reply[1] * 1000 + reply[2] / 1000
local not_before, not_after, at = read('<dd', program)
if now < not_before or now > not_after then return reply end
reply[3] = 1

local counts = {}
for first = 1, #KEYS, 1000 do -- Lua's stack holds only so many arguments.
  local values = call('MGET', unpack(KEYS, first, math.min(first + 999, #KEYS)))
  for i = 1, #values do counts[first + i - 1] = tonumber(values[i]) or 0 end
end

-- For each key to write: its TTL, or true to keep the one that it has.
local writes = {}
local replied, keys, costs, ttls = 3, {}, {}, {}

while at <= #program do
  local operation, entries, marker, marker_ttl
  operation, entries, marker, marker_ttl, at = read('<BI4I4I4', program, at)
  local allowed, pending = operation == SPEND, entries > 1 and {}
  local is_repeat = marker > 0 and counts[marker] > 0

  for i = 1, entries do
    local key, limit, cost, ttl, can_refuse
    key, limit, cost, ttl, can_refuse, at = read('<I4ddI4B', program, at)
    local count = counts[key]
    reply[replied + i], keys[i] = 2 * count, false
    if operation == SPEND then
      local needed = cost + (pending and pending[key] or 0)
      if needed <= limit - count then
        keys[i], costs[i], ttls[i] = key, cost, ttl
        if pending then pending[key] = needed end
      elseif can_refuse == 1 then
        allowed = false
      end
    elseif operation == REFUND and count > 0 and not is_repeat then
      counts[key], writes[key] = math.max(count - cost, 0), writes[key] or true
    end
  end

  if allowed then
    for i = 1, entries do
      local key = keys[i]
      if key then
        counts[key], writes[key] = counts[key] + costs[i], ARGV[ttls[i]]
        reply[replied + i] = reply[replied + i] + 1
      end
    end
  elseif operation == PROBE then
    call('SET', KEYS[marker], 1, 'EX', ARGV[marker_ttl])
    call('DEL', KEYS[marker])
  elseif marker > 0 then
    counts[marker], writes[marker] = 1, ARGV[marker_ttl]
  end
  replied = replied + entries
end

for key, ttl in pairs(writes) do
  local count = string.format('%d', counts[key])
  if ttl == true then
    call('SET', KEYS[key], count, 'KEEPTTL')
  else
    call('SET', KEYS[key], count, 'EX', ttl)
  end
end
return reply
