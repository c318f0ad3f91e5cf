-- Runs a batch of jobs in order. A charge is added first and taken back if it does not fit: no
-- other client can see that, and the usual case costs one command instead of two.
--
-- KEYS   for each job its marker, if it has one; then for each entry its own key, the other periods
--        that count, those that only vouch for it, and its allowance for newcomers
-- ARGV   the earliest and latest time for the batch; then for each run of like jobs: how many, the
--        operation, the marker's TTL, the number of entries, and the terms of each entry
-- Reply  the time in seconds and microseconds; then, unless the batch is turned back, a 1, and the
--        count found in each key of each entry. For its own key that is times 4, plus NEW and SPENT
local SPENT, NEW, TERMS = 1, 2, 9
local call, KEYS, ARGV = redis.call, KEYS, ARGV

local reply = call('TIME')
local now = reply[1] * 1000 + reply[2] / 1000
if now < tonumber(ARGV[1]) or now > tonumber(ARGV[2]) then return reply end
reply[3] = 1
-- The keys and replies of the jobs before this one. An entry's own are `term.first` further on.
local keys_done, replied = 0, 3

-- Reads an entry's keys. Gives the other periods' sum, whether the key is new, and the allowance used.
local function read(term)
  local first, slot = keys_done + term.first, replied + term.first
  local values = call('MGET', unpack(KEYS, first, first + term.width - 1))
  local elsewhere, is_new = 0, term.newcomers ~= nil
  for i = 1, term.width do
    local count = tonumber(values[i]) or 0
    reply[slot + i - 1] = count
    if i > 1 and i <= 1 + term.counted then elsewhere = elsewhere + count end
    if values[i] and i <= term.periods then is_new = false end
  end
  local admitted = term.width > term.periods and reply[slot + term.periods] or 0
  reply[slot] = 4 * reply[slot] + (is_new and NEW or 0)
  return elsewhere, is_new, admitted, values[1]
end

local function take_back(term, count_before)
  local key = KEYS[keys_done + term.first]
  if count_before == 0 and not term.existed then return call('DEL', key) end
  call('DECRBY', key, term.cost_text)
  call('EXPIRE', key, term.ttl)
end

local function admit(term, step)
  if term.width == term.periods then return end
  local key = KEYS[keys_done + term.first + term.periods]
  if call('INCRBY', key, step) == 0 then call('DEL', key) else call('EXPIRE', key, term.allowance_ttl) end
end

local function spend(terms)
  local allowed, has_fitting_alternative = true, false
  for i = 1, #terms do
    local term, elsewhere, is_new, admitted = terms[i], 0, false, 0
    if term.has_remedy then elsewhere, is_new, admitted, term.existed = read(term) end
    local key = KEYS[keys_done + term.first]
    local count = call('INCRBY', key, term.cost_text) - term.cost
    local found = is_new and 4 * count + NEW or 4 * count
    if elsewhere + count + term.cost <= term.limit and (not is_new or admitted < term.newcomers) then
      if count == 0 then call('EXPIRE', key, term.ttl) end
      if is_new then admit(term, 1) end
      found = found + SPENT
      has_fitting_alternative = has_fitting_alternative or term.role == 'alternative'
    else
      take_back(term, count)
      allowed = allowed and term.role ~= 'required'
    end
    reply[replied + term.first] = found
  end
  if allowed and (has_fitting_alternative or not terms.has_alternatives) then return end
  for i = #terms, 1, -1 do
    local found = reply[replied + terms[i].first]
    if found % 2 == SPENT then
      take_back(terms[i], math.floor(found / 4))
      if found % 4 >= NEW then admit(terms[i], -1) end
      reply[replied + terms[i].first] = found - SPENT
    end
  end
end

local function peek(terms)
  for i = 1, #terms do read(terms[i]) end
end

local function refund(terms, marker, leaves_no_trace)
  peek(terms)
  if marker and not call('SET', marker, 1, 'NX', 'EX', terms.marker_ttl) then return end
  for i = 1, #terms do
    local key = KEYS[keys_done + terms[i].first]
    local units = math.min(terms[i].cost, call('GET', key) or 0)
    if units > 0 and call('DECRBY', key, string.format('%d', units)) == 0 and leaves_no_trace then call('DEL', key) end
  end
end

-- Unlike a refund, this must not leave a key behind that would vouch for a newcomer.
local function undo(terms, marker) refund(terms, marker, true) end

-- Uses every command, so that a missing permission cannot stop a real job halfway.
local function probe(terms, marker)
  call('SET', marker, 1, 'EX', terms.marker_ttl)
  for _, command in ipairs { 'INCRBY', 'DECRBY', 'EXPIRE' } do call(command, marker, 1) end
  for _, command in ipairs { 'GET', 'MGET', 'DEL' } do call(command, marker) end
end

local operations = { spend = spend, peek = peek, refund = refund, undo = undo, probe = probe }
local at = 3
while ARGV[at] do
  local jobs, operation, terms = tonumber(ARGV[at]), operations[ARGV[at + 1]], { marker_ttl = ARGV[at + 2] }
  local entries, has_marker, width = tonumber(ARGV[at + 3]), terms.marker_ttl ~= '0', 0
  at = at + 4
  for i = 1, entries do
    local limit, cost, ttl, role, keys, periods, counted, newcomers, allowance_ttl = unpack(ARGV, at, at + TERMS - 1)
    terms[i] = {
      limit = tonumber(limit), cost = tonumber(cost), cost_text = cost, ttl = ttl, role = role,
      first = width + 1, width = tonumber(keys), periods = tonumber(periods), counted = tonumber(counted),
      newcomers = tonumber(newcomers), allowance_ttl = allowance_ttl, has_remedy = keys ~= '1' or newcomers ~= '',
    }
    terms.has_alternatives = terms.has_alternatives or role == 'alternative'
    at, width = at + TERMS, width + terms[i].width
  end

  for _ = 1, jobs do
    if has_marker then keys_done = keys_done + 1 end
    operation(terms, has_marker and KEYS[keys_done])
    keys_done, replied = keys_done + width, replied + width
  end
end
return reply
