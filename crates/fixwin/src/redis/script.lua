-- Runs a batch of jobs in order. A charge is added first and taken back if it does not fit: no
-- other client can see that, and the usual case costs one command instead of two.
--
-- KEYS   the keys of each job in turn: its marker, if it has one, then one for each entry
-- ARGV   the earliest and latest time for the batch; then for each run of like jobs: how many, the
--        operation, the marker's TTL, the number of entries, and four terms for each entry
-- Reply  the time in seconds and microseconds; then, unless the batch is turned back, a 1, and for
--        each entry twice the count that it found, plus 1 if it was spent
local call, KEYS, ARGV = redis.call, KEYS, ARGV

local reply = call('TIME')
local now = reply[1] * 1000 + reply[2] / 1000
if now < tonumber(ARGV[1]) or now > tonumber(ARGV[2]) then return reply end
reply[3] = 1
local keys_done, replied = 0, 3

local function take_back(key, term, count_before)
  if count_before == 0 then return call('DEL', key) end
  call('DECRBY', key, term.cost_text)
  call('EXPIRE', key, term.ttl)
end

local function spend(terms)
  local allowed, has_fitting_alternative = true, false
  for i = 1, #terms do
    local key, term = KEYS[keys_done + i], terms[i]
    local count = call('INCRBY', key, term.cost_text) - term.cost
    if count + term.cost <= term.limit then
      if count == 0 then call('EXPIRE', key, term.ttl) end
      reply[replied + i] = 2 * count + 1
      has_fitting_alternative = has_fitting_alternative or term.role == 'alternative'
    else
      take_back(key, term, count)
      reply[replied + i] = 2 * count
      allowed = allowed and term.role ~= 'required'
    end
  end
  if allowed and (has_fitting_alternative or not terms.has_alternatives) then return end
  for i = #terms, 1, -1 do
    if reply[replied + i] % 2 == 1 then
      reply[replied + i] = reply[replied + i] - 1
      take_back(KEYS[keys_done + i], terms[i], reply[replied + i] / 2)
    end
  end
end

local function peek(terms)
  for i = 1, #terms do
    reply[replied + i] = 2 * (call('GET', KEYS[keys_done + i]) or 0)
  end
end

local function refund(terms, marker)
  peek(terms)
  if marker and not call('SET', marker, 1, 'NX', 'EX', terms.marker_ttl) then return end
  for i = 1, #terms do
    local key = KEYS[keys_done + i]
    local units = math.min(terms[i].cost, call('GET', key) or 0)
    if units > 0 then call('DECRBY', key, string.format('%d', units)) end
  end
end

-- Uses every command, so that a missing permission cannot stop a real job halfway.
local function probe(terms, marker)
  call('SET', marker, 1, 'EX', terms.marker_ttl)
  for _, command in ipairs { 'INCRBY', 'DECRBY', 'EXPIRE' } do call(command, marker, 1) end
  call('GET', marker)
  call('DEL', marker)
end

local operations = { spend = spend, peek = peek, refund = refund, probe = probe }
local at = 3
while ARGV[at] do
  local jobs, operation, terms = tonumber(ARGV[at]), operations[ARGV[at + 1]], { marker_ttl = ARGV[at + 2] }
  local entries, has_marker = tonumber(ARGV[at + 3]), terms.marker_ttl ~= '0'
  for i = 1, entries do
    local limit, cost, ttl, role = unpack(ARGV, at + 4 * i, at + 4 * i + 3)
    terms[i] = { limit = tonumber(limit), cost = tonumber(cost), cost_text = cost, ttl = ttl, role = role }
    terms.has_alternatives = terms.has_alternatives or role == 'alternative'
  end
  at = at + 4 + 4 * entries

  for _ = 1, jobs do
    if has_marker then keys_done = keys_done + 1 end
    operation(terms, has_marker and KEYS[keys_done])
    keys_done, replied = keys_done + entries, replied + entries
  end
end
return reply
