-- The lifetimes of budgets, of the ledger, of payers' lists of tasks, and of the
-- idempotency keys of evicted tasks.  It has no operations of its own.
--
-- Redis's "volatile" policies evict keys that have a TTL, so these have none.
-- "usage:expiry" has the time at which each is to go, and polls delete them.

local batch = ...

local call, prefix = redis.call, batch.prefix
local expiry, days = prefix .. "usage:expiry", prefix .. "usage:days"

local STEP, SCAN_STEP = 200, 1000

local lifetime = {}

-- A span of 0 is for ever.
function lifetime.set(key, span)
    call("PERSIST", key)

    if span > 0 then
        call("ZADD", expiry, batch.now() + span, key:sub(#prefix + 1))
    end
end

-- Whether the key of this name, without the prefix, has been given a lifetime.
function lifetime.get(name)
    return call("ZSCORE", expiry, name)
end

-- Deletes some of the keys whose time has come; returns whether none is left.
function lifetime.sweep()
    local names = call("ZRANGEBYSCORE", expiry, "-inf", batch.now(),
                       "LIMIT", "0", STEP)

    for _, name in ipairs(names) do
        call("UNLINK", prefix .. name)
        call("ZREM", expiry, name)
    end

    batch.work = batch.work + 5 * #names

    return #names < STEP
end

-- One step of a search for what release 0.1 stored: keys with a TTL, which they
-- lose, and callers' usage that is on no day's list.  Returns the next cursor.
function lifetime.upgrade(cursor)
    local found = call("SCAN", cursor, "MATCH", prefix .. "[bu]*",
                       "COUNT", SCAN_STEP)

    for _, key in ipairs(found[2]) do
        local left = call("PTTL", key)

        if left >= 0 then
            lifetime.set(key, key == days and 0 or left + 1)
        end

        local day, owner = key:match("^usage:(%d+):(.+)", #prefix + 1)

        if day then
            batch.try(batch.part("ledger").enlist, day, owner)
        end
    end

    batch.work = batch.work + SCAN_STEP / 2 + 5 * #found[2]

    return found[1]
end

return lifetime
