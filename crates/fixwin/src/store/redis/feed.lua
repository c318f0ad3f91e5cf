-- Keeps the feed, and tells nodes which of its rows have changed. rows.rs calls it.
--
-- KEYS  The latest version; a hash of each row's JSON by id; the ids sorted by the version
--       that last changed them; and the ids sorted by when they expire.
-- ARGV  'put', an id, its JSON, and when it expires in epoch milliseconds, or '+inf'.
--       Or 'read', a version and a count. The reply is the version that it reached, and the JSON of
--       the rows that changed since the given one.
local version_key, values, by_version, by_expiry = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

-- Redis does not say which command an ACL forbids.
local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then error({ err = 'ERR +' .. command .. ' failed: ' .. reply.err }) end
  return reply
end

local function read(since, count)
  local changes = call('zrangebyscore', by_version, '(' .. since, '+inf', 'WITHSCORES', 'LIMIT', 0, count)
  if #changes == 0 then return { call('get', version_key) or since, {} } end
  local ids = {}
  for i = 1, #changes, 2 do ids[#ids + 1] = changes[i] end
  return { string.format('%d', tonumber(changes[#changes])), call('hmget', values, unpack(ids)) }
end

local function created(json)
  return json and tonumber(string.match(json, '"created":(%d+)')) or 0
end

local function put(id, json, expires)
  -- A script is not rolled back, so each command is first tried where it changes nothing.
  call('hmget', values, '')
  call('hdel', values, '')
  call('zrem', by_version, '')
  call('zadd', by_version, 'XX', 0, '')

  local time = call('time')
  local micros = time[1] * 1000000 + time[2]
  local now = string.format('%d', math.floor(micros / 1000))
  for _, old in ipairs(call('zrangebyscore', by_expiry, '-inf', now, 'LIMIT', 0, 16)) do
    call('hdel', values, old)
    call('zrem', by_version, old)
    call('zrem', by_expiry, old)
  end

  -- A version follows the clock, so that it still rises after Redis has lost its data.
  local version = string.format('%d', math.max(micros, (tonumber(call('get', version_key)) or 0) + 1))
  -- A row that was long on its way leaves a later one in place, and nodes read that one again.
  if created(json) >= created(call('hmget', values, id)[1]) then
    call('hset', values, id, json)
    call('zadd', by_expiry, expires, id)
  end
  call('zadd', by_version, version, id)
  call('set', version_key, version)
  return 1
end

if ARGV[1] == 'read' then return read(ARGV[2], ARGV[3]) end
return put(ARGV[2], ARGV[3], ARGV[4])
