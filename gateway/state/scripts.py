"""What must happen atomically in Redis. Leases are timed by its clock, so gateways' clocks need not agree."""

_NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

# KEYS: the pool. ARGV: holder, limit, milliseconds.
TAKE = (
    _NOW
    + """
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if not redis.call('ZSCORE', KEYS[1], ARGV[1]) and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then
  redis.call('SET', KEYS[1] .. ':wanted', 1, 'PX', ARGV[3])
  return 0
end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return 1
"""
)

# KEYS: the pool. ARGV: holder, channel. Gateways are woken only if one was refused a slot of this pool.
RELEASE = """
redis.call('ZREM', KEYS[1], ARGV[1])
if redis.call('DEL', KEYS[1] .. ':wanted') == 1 then redis.call('PUBLISH', ARGV[2], '') end
"""

# KEYS: a pool for each slot. ARGV: a holder for each slot, then milliseconds. Also restores what Redis has lost.
RENEW = (
    _NOW
    + """
for index, pool in ipairs(KEYS) do
  redis.call('ZADD', pool, now + ARGV[#ARGV], ARGV[index])
  redis.call('PEXPIRE', pool, ARGV[#ARGV])
end
"""
)

# KEYS: the hash of records. ARGV: the time, then pairs of key and [written, expires, value].
MERGE = """
for index = 2, #ARGV, 2 do
  local stored = redis.call('HGET', KEYS[1], ARGV[index])
  if not stored or cjson.decode(stored)[1] < cjson.decode(ARGV[index + 1])[1] then
    redis.call('HSET', KEYS[1], ARGV[index], ARGV[index + 1])
  end
end
local all = redis.call('HGETALL', KEYS[1])
for index = 1, #all, 2 do
  if cjson.decode(all[index + 1])[2] < tonumber(ARGV[1]) then redis.call('HDEL', KEYS[1], all[index]) end
end
return all
"""

# KEYS: the mark. ARGV: value, milliseconds.
MARK = """
if redis.call('GET', KEYS[1]) == ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
