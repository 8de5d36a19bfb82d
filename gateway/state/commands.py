"""Every key and command that is sent to Redis. No I/O.

What must be atomic is a script. Leases are timed by Redis's clock, so gateways' clocks need not agree on them.
"""

import math
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import orjson

from gateway.state.link import Command
from gateway.state.local import MAX_ENTRIES, Slot, Tallies
from gateway.state.rates import Use
from gateway.state.texts import OVERHEAD_BYTES, Address
from gateway.store import Record

PREFIX = "llm-gateway:v1:"
"""Change the version whenever an older gateway could misread a key, or a value that is stored through `State`."""
FREED = f"{PREFIX}freed"

_NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

_TAKE = f"""{_NOW}
local pool, wanted, holder, limit, life = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), ARGV[3]
redis.call('ZREMRANGEBYSCORE', pool, '-inf', now)
if redis.call('ZCARD', pool) >= limit then
  redis.call('SET', wanted, 1, 'PX', life)
  return 0
end
redis.call('ZADD', pool, now + life, holder)
redis.call('PEXPIRE', pool, life)
return 1
"""

_RELEASE = """
local pool, wanted, holder, channel = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
if redis.call('ZREM', pool, holder) == 1 and redis.call('DEL', wanted) == 1 then redis.pcall('PUBLISH', channel, '') end
return 1
"""

_RENEW = f"""{_NOW}
local life = ARGV[#ARGV]
for index, pool in ipairs(KEYS) do
  redis.call('ZADD', pool, now + life, ARGV[index])
  redis.call('PEXPIRE', pool, life)
end
"""

_SPEND = f"""{_NOW}
local forced, levels, wait = ARGV[#ARGV] == '1', {{}}, 0
for index, bucket in ipairs(KEYS) do
  local limit, was = ARGV[2 * index - 1], redis.call('HMGET', bucket, 'level', 'time')
  levels[index] = math.max((was[1] or 0) - math.max(now - (was[2] or now), 0) * limit / 60000, 0)
  wait = math.max(wait, (levels[index] + 1 - limit) * 60000 / limit)
end
if wait > 0 and not forced then return math.ceil(wait) end
for index, bucket in ipairs(KEYS) do
  local level = levels[index] + ARGV[2 * index]
  redis.call('HSET', bucket, 'level', level, 'time', now)
  redis.call('PEXPIRE', bucket, math.min(math.ceil(level * 60000 / ARGV[2 * index - 1]), 2^40))
end
return 0
"""

# An owner's index lists its texts, oldest first, each as its size and its key. Room is made as in `texts.py`.
_STORE = """
local key, owners, indexes, totals = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local text, owner, size, life = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local most, most_in_all = tonumber(ARGV[5]), tonumber(ARGV[6])
if size > most_in_all then return end

local function used_by(name) return tonumber(redis.call('GET', totals .. name) or 0) end
local function oldest_of(name)
  return string.match(redis.call('LINDEX', indexes .. name, 0) or '', '^(%d+) (.*)')
end
local function drop_oldest(name)
  local old_size, old_key = oldest_of(name)
  if not old_key then return redis.call('DEL', totals .. name) end
  if redis.call('STRLEN', old_key) > 0 then redis.call('DEL', old_key) end
  redis.call('LPOP', indexes .. name)
  redis.call('DECRBY', totals .. name, old_size)
end

while used_by(owner) > 0 do
  local _, old_key = oldest_of(owner)
  if old_key and used_by(owner) + size <= most and redis.call('EXISTS', old_key) == 1 then break end
  drop_oldest(owner)
end
while true do
  local in_all, heaviest, its_bytes = size, nil, 0
  for _, name in ipairs(redis.call('SMEMBERS', owners)) do
    local used = used_by(name)
    if used <= 0 then redis.call('SREM', owners, name) else in_all = in_all + used end
    if used > its_bytes then heaviest, its_bytes = name, used end
  end
  if in_all <= most_in_all then break end
  drop_oldest(heaviest)
end

redis.call('SET', key, text, 'PX', life)
redis.call('RPUSH', indexes .. owner, size .. ' ' .. key)
redis.call('INCRBY', totals .. owner, size)
redis.call('SADD', owners, owner)
for _, each in ipairs({indexes .. owner, totals .. owner, owners}) do
  redis.call('PEXPIRE', each, math.max(life, redis.call('PTTL', each)))
end
"""

# The set of owners lives as long as any text does, so its life says whether there is anything to do.
_LIMIT_LIVES = """
local owners, indexes, life = KEYS[1], KEYS[2], tonumber(ARGV[1])
if redis.call('PTTL', owners) <= life then return end
for _, owner in ipairs(redis.call('SMEMBERS', owners)) do
  for _, listed in ipairs(redis.call('LRANGE', indexes .. owner, 0, -1)) do
    redis.call('PEXPIRE', string.match(listed, '^%d+ (.*)'), life, 'LT')
  end
  redis.call('PEXPIRE', indexes .. owner, life, 'LT')
  redis.call('PEXPIRE', KEYS[3] .. owner, life, 'LT')
end
redis.call('PEXPIRE', owners, life)
"""

_DROP_EXCERPTS = """
for _, each in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
  if string.find(each[2][2], '"excerpt":"', 1, true) then redis.call('XDEL', KEYS[1], each[1]) end
end
"""

_PUBLISH = """
local tallies, first_day = KEYS[1], ARGV[1]
for index = 2, #ARGV, 2 do redis.call('HSET', tallies, ARGV[index], ARGV[index + 1]) end
for _, name in ipairs(redis.call('HKEYS', tallies)) do
  if string.sub(name, 1, #first_day) < first_day then redis.call('HDEL', tallies, name) end
end
return 1
"""

_MERGE = """
local records, edition, known, fresh, now = KEYS[1], KEYS[2], ARGV[1], ARGV[2], tonumber(ARGV[3])
for index = 4, #ARGV, 2 do
  local stored = redis.call('HGET', records, ARGV[index])
  if not stored or cjson.decode(stored)[1] < cjson.decode(ARGV[index + 1])[1] then
    redis.call('HSET', records, ARGV[index], ARGV[index + 1])
    redis.call('SET', edition, fresh)
  end
end
local current = redis.call('GET', edition) or ''
if current == known and #ARGV == 3 then return false end
local all = redis.call('HGETALL', records)
for index = 1, #all, 2 do
  if cjson.decode(all[index + 1])[2] < now then redis.call('HDEL', records, all[index]) end
end
return {current, all}
"""

_MARK = """
if redis.call('GET', KEYS[1]) == ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""

_REPORT = f"""{_NOW}
local reports, deadlines, gateway = KEYS[1], KEYS[2], ARGV[1]
redis.call('HSET', reports, gateway, ARGV[2])
redis.call('ZADD', deadlines, now + ARGV[3], gateway)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', now)) do
  redis.call('HDEL', reports, gone)
  redis.call('ZREM', deadlines, gone)
end
"""


def greet() -> Command:
    """A script that writes, which a Redis that is read-only, full or still loading refuses."""
    return _script("return redis.call('SET', KEYS[1], 1, 'PX', 1000)", ["greeting"])


def take(slot: Slot, limit: int, seconds: float) -> Command:
    """Replies 1, or 0 if the pool is full."""
    return _script(_TAKE, _keys_of(slot), slot.holder, limit, _milliseconds(seconds))


def release(slot: Slot) -> Command:
    """Replies 1. Gateways are woken only if one has been refused a slot of this pool."""
    return _script(_RELEASE, _keys_of(slot), slot.holder, FREED)


def renew(slots: Collection[Slot], seconds: float) -> Command:
    """Also restores slots that Redis has lost or never saw, even past the limit: they are in use."""
    pools = [_keys_of(slot)[0] for slot in slots]
    return _script(_RENEW, pools, *(slot.holder for slot in slots), _milliseconds(seconds))


def spend(uses: Sequence[Use], forced: bool) -> Command:
    """Replies 0, or, if a bucket is full and this is not forced, the milliseconds until none is."""
    pairs = [number for use in uses for number in (use.per_minute, use.amount)]
    return _script(_SPEND, [f"rate:{use.bucket}" for use in uses], *pairs, int(forced))


def store(address: Address, text: bytes, seconds: float, max_bytes: int, max_total_bytes: int) -> Command:
    keys = _key_of(address), "stored-owners", "stored-index:", "stored-bytes:"
    size = len(text) + OVERHEAD_BYTES
    return _script(_STORE, keys, text, address.owner, size, _milliseconds(seconds), max_bytes, max_total_bytes)


def fetch(address: Address) -> Command:
    """Replies with the text, which is empty if it was erased."""
    return "GET", PREFIX + _key_of(address)


def erase(address: Address, seconds: float) -> Command:
    """The key stays, empty, to overrule the copy in the memory of the gateway that stored it."""
    return "SET", PREFIX + _key_of(address), "", "PX", _milliseconds(seconds)


def limit_lives(seconds: float) -> Command:
    """No text that is stored now lasts longer than this."""
    return _script(_LIMIT_LIVES, ["stored-owners", "stored-index:", "stored-bytes:"], _milliseconds(seconds))


def merge(records: Mapping[str, Record], edition: str, now: float) -> Command:
    """Stores those that are newer. Replies with the edition and all records, unless there is no news either way."""
    pairs = [word for key, record in records.items() for word in (key, orjson.dumps(tuple(record)))]
    return _script(_MERGE, ["records", "records:edition"], edition, secrets.token_hex(8), now, *pairs)


def mark(key: str, value: str, seconds: float) -> Command:
    """Replies 1, or 0 if it had this value."""
    return _script(_MARK, [f"mark:{key}"], value, _milliseconds(seconds))


def report(gateway: str, view: Any, seconds: float) -> Command:
    return _script(_REPORT, ["reports", "reports:deadlines"], gateway, orjson.dumps(view), _milliseconds(seconds))


def read_reports() -> Command:
    return "HGETALL", f"{PREFIX}reports"


def publish(tallies: Tallies, first_day: str) -> Command:
    """Replies 1."""
    pairs = [word for (day, gateway), rows in tallies.items() for word in (f"{day} {gateway}", orjson.dumps(rows))]
    return _script(_PUBLISH, ["tallies"], first_day, *pairs)


def read_tallies() -> Command:
    return "HGETALL", f"{PREFIX}tallies"


def recall(rows: Sequence[int]) -> Command:
    return "HMGET", f"{PREFIX}table", *rows


def remember(rows: Mapping[int, str]) -> Command:
    return "HSET", f"{PREFIX}table", *(word for row, value in rows.items() for word in (str(row), value))


def write_entry(entry: Mapping[str, Any]) -> Command:
    # Most entries are written twice: when they happen, and when their request ends.
    return "XADD", f"{PREFIX}journal", "MAXLEN", 2 * MAX_ENTRIES, "*", "entry", orjson.dumps(entry)


def drop_excerpts() -> Command:
    """Deletes the entries that have one. Each gateway that knows such an entry writes it again without."""
    return _script(_DROP_EXCERPTS, ["journal"])


def read_entries(after: str) -> Command:
    return "XRANGE", f"{PREFIX}journal", f"({after}", "+"


def decoded(flat_hash: Sequence[str]) -> dict[str, Any]:
    return {key: orjson.loads(text) for key, text in zip(flat_hash[::2], flat_hash[1::2], strict=True)}


def _script(source: str, keys: Sequence[str], *arguments: str | bytes | float) -> Command:
    return "EVAL", source, len(keys), *(PREFIX + key for key in keys), *arguments


def _keys_of(slot: Slot) -> tuple[str, str]:
    return f"slots:{slot.pool}", f"wanted:{slot.pool}"


def _key_of(address: Address) -> str:
    return f"stored:{quote(address.owner, safe='')}:{address.name}"


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
