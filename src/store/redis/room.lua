-- Shares Redis's memory among callers while it has a "maxmemory".  It has no
-- operations of its own.
--
-- "shares" has about how many bytes each owner uses, and their sum as "*".  Every
-- addition is also in "shares:MINUTE", and is taken back once that minute, which
-- is in "shares:due", has come.  So no figure stays wrong, whoever deletes data.
--
-- An owner here is a caller's label or, for callers whom nobody has checked, a
-- payer: "@" and a number.  The index knows no payers, so "shares:@PAYER" has the
-- ids of their finished tasks, by expiry.  The payers of one address differ only
-- in the last digit.
--
-- INFO is slow, so "lease:room" has how many bytes may be written before it is
-- asked again.  Without a limit there is no such key, and nothing is counted.

local batch = ...

local call, format, prefix = redis.call, string.format, batch.prefix
local shares, due = prefix .. "shares", prefix .. "shares:due"
local clocks = prefix .. "lease:clock"

local FULL, OVER_SHARE = "\5", "\5\1"
local NOBODY, ALL = "0:", "*"
local MINUTE, STEP, SMALL = 60000, 200, 256 * 1024

local room = {}

local memory
local added, owners, payers = {}, {}, {}

-- Redis's limit, what is free of it, and its policy; false if INFO is denied.
local function measure()
    if memory == nil then
        local info = redis.pcall("INFO", "memory")

        memory = type(info) == "string" and {
            limit = tonumber(info:match("\nmaxmemory:(%d+)")) or 0,
            used = tonumber(info:match("\nused_memory:(%d+)")) or 0,
            policy = info:match("\nmaxmemory_policy:(%S+)") or "",
        }

        if memory then
            memory.free = memory.limit - memory.used

            -- Data takes more than its size, and namespaces share the room.
            batch.allowance = memory.limit > 0
                              and (memory.free - memory.limit / 8) / 8
        end
    end

    return memory
end

-- For a poll.  Returns whether INFO is allowed.
function room.refresh()
    if not measure() or memory.limit == 0 then
        batch.allowance = false
        call("DEL", prefix .. "lease:room")
    end

    return memory and true
end

-- A sentence, if Redis may evict budgets; else "".
function room.policy_warning()
    if not measure() or not memory.policy:find("^allkeys") then
        return ""
    end

    return "Redis's maxmemory-policy is " .. memory.policy .. ", which evicts "
           .. "budgets and tasks; set it to noeviction"
end

local function share(owner)
    return (tonumber(call("HGET", shares, owner)) or 0) + (owners[owner] or 0)
end

local function free()
    if memory.stale then
        memory = nil
    end

    return measure().free
end

-- The owner with the most, among those that refuses() has found heavy.
local function heaviest(owner)
    local known = call("HGET", clocks, "heaviest")

    if known and share(known) >= share(owner) then
        return known
    end

    call("HSET", clocks, "heaviest", owner)

    return owner
end

local function is_payer(owner)
    return owner:sub(1, 1) == "@"
end

-- What the payers of this one's address have together.
local function together(payer)
    local address, sum = payer:sub(1, -2), 0

    for digit = 0, 15 do
        sum = sum + share(format("%s%x", address, digit))
    end

    return sum
end

-- Evicts the owner's oldest finished task, or forgets it if it is lost or
-- damaged; returns whether there was one.
local function evict(owner)
    local index = batch.part("index")
    local key, id, member

    if is_payer(owner) then
        key = shares .. ":" .. owner
        id = call("ZRANGE", key, "0", "0")[1]
        member = id
    else
        key = prefix .. "index"
        id, member = index.oldest(owner)
    end

    if id then
        batch.try(index.evict, id)
        call("ZREM", key, member)
        batch.work = batch.work + 50
    end

    return id
end

-- The reply that refuses this write, or nil.  A write must leave free as much
-- as its owner has, up to an eighth of the memory, and as much as its address
-- has, up to a 32nd.  Work under way need leave only half as much, so that it
-- can finish.  A heavier owner's finished tasks are evicted before a refusal.
function room.refuses(owner, bytes, under_way)
    if not measure() or memory.limit == 0 then
        return nil
    end

    -- A Redis that is mostly another program's cache is always full, and makes
    -- room when it is asked to.
    local cache = memory.policy ~= "noeviction" and share(ALL) < memory.limit / 4
    local heavy = memory.limit / (cache and 4 or 32)
    local had = share(owner)
    local all = is_payer(owner) and together(owner) or had

    if all + bytes < math.max(heavy, SMALL) then
        return nil
    end

    local leave = math.max(math.min(memory.limit / 8, had + bytes),
                           math.min(memory.limit / 32, all + bytes))
    local wanted = bytes + leave / (under_way and 2 or 1)
    local other = heaviest(owner)

    for _ = 1, STEP do
        if free() >= wanted then
            return nil
        end

        if share(other) <= had + bytes or not evict(other) then
            break
        end

        batch.warn("it is short of memory, so the heaviest caller's finished "
                   .. "tasks are evicted; raise maxmemory")
    end

    return had >= heavy and owner ~= NOBODY and OVER_SHARE or FULL
end

-- Counts bytes, perhaps fewer than none, as the owner's until a time.
function room.count(owner, bytes, time)
    local minute = math.ceil(time / MINUTE)
    local those = added[minute] or {}

    added[minute], those[owner] = those, (those[owner] or 0) + bytes
    owners[owner] = (owners[owner] or 0) + bytes

    if memory then
        memory.stale = true
    end
end

-- Lets a finished task be evicted.
function room.evictable(owner, t)
    if is_payer(owner) then
        local z = batch.defer("ZADD", "shares:" .. owner)

        z[#z + 1] = format("%d", t.deadline)
        z[#z + 1] = t.id
        payers[owner] = true
    end
end

-- Returns whether the field is new.
local function add(key, owner, bytes)
    local sum = bytes ~= 0 and call("HINCRBY", key, owner, format("%d", bytes))

    if sum == 0 then
        call("HDEL", key, owner)
    end

    return sum == bytes
end

function room.flush()
    for minute, those in pairs(added) do
        local key = format("%s:%d", shares, minute)

        for owner, bytes in pairs(those) do
            if add(key, owner, bytes) then
                call("ZADD", due, minute, minute)
            end
        end
    end

    local sum = 0

    for owner, bytes in pairs(owners) do
        add(shares, owner, bytes)
        sum = sum + bytes
    end

    add(shares, ALL, sum)

    -- A host of an earlier release may drop the tasks, so these go by time.
    for owner in pairs(payers) do
        local key, now = shares .. ":" .. owner, batch.now()
        local last = call("ZRANGE", key, "-1", "-1", "WITHSCORES")[2]

        call("ZREMRANGEBYSCORE", key, "-inf", format("%d", now))
        batch.part("lifetime").set(key, math.max((last or 0) - now, 1))
    end
end

-- Takes back some of what has lapsed; returns whether none is left.
function room.sweep()
    local minute = call("ZRANGEBYSCORE", due, "-inf", batch.now() / MINUTE,
                        "LIMIT", "0", "1")[1]

    if not minute then
        return true
    end

    local key = shares .. ":" .. minute
    local lapsed = call("HRANDFIELD", key, STEP, "WITHVALUES")

    for i = 1, #lapsed, 2 do
        call("HDEL", key, lapsed[i])
        add(shares, lapsed[i], -lapsed[i + 1])
        add(shares, ALL, -lapsed[i + 1])
    end

    if #lapsed < 2 * STEP then
        call("ZREM", due, minute)
    end

    batch.work = batch.work + 3 * #lapsed

    return false
end

return room
