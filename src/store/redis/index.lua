-- Indexes tasks for lists, deadlines and expiry, and drops them.
-- It has no operations of its own.
--
-- in:  tasks, as task.lua loads them
-- out: changes to "index", "context:LABEL", "groups", "due", "expiry" and
--      "runs:WORKER"
--
-- Most tasks end within moments, so a new or changed one is only named in the
-- hash "fresh", with its deadline.  It is indexed when it ends or when somebody
-- needs the index.
--
-- "index" is ordered by its members alone.  A member is a letter, labels, a
-- state, a time and an id, so the tasks of one kind are a range, in order:
--
--     u GROUP        by update        c GROUP SKILL        by creation
--     U OWNER                         C OWNER SKILL
--
-- Each member costs Redis microseconds, so lists merge ranges instead: those of
-- every skill, and of every group.  The few owners in the set "groups" are a
-- group each, and need no "U" and "C".  All others share the group "*".  A
-- context has a tiny index of its own for "u" and "U".

local batch = ...

local call, prefix = redis.call, batch.prefix
local task = batch.part("task")
local contexts = prefix .. "context:"

local TERMINAL = 4
local STEP = 200
local GROUPS = 8

-- a task's "indexed"
local IN_OWN_GROUP, IN_SHARED_GROUP = 1, 2

local index = {}

local groups

-- The owners that are a group: a list, and true by each one's label.
function index.groups()
    if not groups then
        groups = call("SMEMBERS", prefix .. "groups")

        for i = 1, #groups do
            groups[groups[i]] = true
        end
    end

    return groups
end

local function group_for(owner)
    if not index.groups()[owner] then
        if #groups >= GROUPS then
            return IN_SHARED_GROUP
        end

        call("SADD", prefix .. "groups", owner)
        groups[#groups + 1], groups[owner] = owner, true
    end

    return IN_OWN_GROUP
end

local function free_empty_groups()
    for _, owner in ipairs(index.groups()) do
        if call("ZLEXCOUNT", prefix .. "index", "[u" .. owner,
                "(u" .. owner .. "\255") == 0
        then
            call("SREM", prefix .. "groups", owner)
        end
    end

    groups = nil
end

-- A task's members by update and by creation; in the shared group, twice.
local function members(t, owner, skill)
    local state, id = string.char(t.state), t.id

    if t.indexed == IN_OWN_GROUP then
        return "u" .. owner .. state .. t.updated .. id,
               "c" .. owner .. skill .. state .. t.created .. id
    end

    return "u*" .. state .. t.updated .. id,
           "c*" .. skill .. state .. t.created .. id,
           "U" .. owner .. state .. t.updated .. id,
           "C" .. owner .. skill .. state .. t.created .. id
end

local function push(z, first, second)
    local n = #z

    z[n + 1] = first
    z[n + 2] = second
end

-- The ids that expire at one time share a member of "expiry".
local function expire(t)
    local z = batch.defer("ZADD", "expiry")
    local n, id = #z, struct.pack(">I4c0", #t.id, t.id)

    if z.deadline == t.deadline and #z[n] < 320 then
        z[n] = z[n] .. id
    else
        push(z, string.format("%d", t.deadline), id)
        z.deadline = t.deadline
    end
end

-- The caller saves the task.
function index.add(t)
    local owner, context, skill = task.labels(t)

    t.indexed = group_for(owner)

    local u, c, own_u, own_c = members(t, owner, skill)
    local z = batch.defer("ZADD", "index")

    push(z, "0", u)
    push(z, "0", c)

    if own_u then
        push(z, "0", own_u)
        push(z, "0", own_c)
    end

    if t.state >= TERMINAL then
        expire(t)
    else
        push(batch.defer("ZADD", "due"),
             t.orphan == 1 and batch.now() or t.deadline, t.id)
    end

    if own_u then
        call("ZADD", contexts .. context, "0", u, "0", own_u)
    else
        call("ZADD", contexts .. context, "0", u)
    end
end

-- Takes the task out of its context's index, and returns its members.
local function leave_context(t, owner, context, skill)
    local u, c, own_u, own_c = members(t, owner, skill)

    if own_u then
        call("ZREM", contexts .. context, u, own_u)
        return u, c, own_u, own_c
    end

    call("ZREM", contexts .. context, u)
    return u, c
end

-- For a task that is not terminal.  The caller saves it.
function index.remove(t)
    call("ZREM", prefix .. "index", leave_context(t, task.labels(t)))
    call("ZREM", prefix .. "due", t.id)

    if t.runner ~= task.NOBODY then
        call("SREM", prefix .. "runs:" .. t.runner, t.id)
    end

    t.indexed = 0
end

-- For a terminal task.  The caller flushes the batch before and after.  An
-- evicted one leaves its idempotency key for the rest of its retention.
function index.drop(t)
    local owner, context, skill, once = task.labels(t)
    local u, c, own_u, own_c = leave_context(t, owner, context, skill)
    local gone = batch.defer("ZREM", "index")

    push(gone, u, c)

    if own_u then
        push(gone, own_u, own_c)
    end

    if once ~= "" then
        local key = prefix .. "once:" .. once
        local taken = call("GET", key)

        if taken and select(2, struct.unpack(">I4c0I4c0", taken)) == t.id then
            if t.deadline > batch.now() then
                batch.part("lifetime").set(key, t.deadline - batch.now())
            else
                call("DEL", key)
            end
        end
    end

    if t.hooked == 1 then
        batch.part("hooks").drop(t.id)
    end

    call("UNLINK", t.key)
end

-- The id of the owner's finished task that ended first, and its member.
function index.oldest(owner)
    local id, first, its_time

    batch.flush()

    for _, range in ipairs({ "u" .. owner, "U" .. owner }) do
        for state = TERMINAL, TERMINAL + 3 do
            local member = call("ZRANGEBYLEX", prefix .. "index",
                                "[" .. range .. string.char(state),
                                "(" .. range .. string.char(state + 1),
                                "LIMIT", "0", "1")[1]

            -- Lua compares strings by the locale.
            local time = member and struct.unpack(">I6", member, #range + 2)

            if time and (not id or time < its_time) then
                id, first, its_time = member:sub(#range + 8), member, time
            end
        end
    end

    return id, first
end

-- Drops a finished task early; returns whether it was there.
function index.evict(id)
    local t = task.find(id)

    if not t or t.state < TERMINAL then
        return false
    end

    batch.flush()
    index.drop(t)
    task.count(t, -1)
    batch.flush()

    return true
end

local function add_id(id, deadline, lease)
    local t = task.find(id)

    if not t or t.indexed ~= 0 then
        return
    end

    if t.deadline == 0 then
        t.deadline = struct.unpack(">I6", deadline)
    end

    index.add(t)
    task.save(t)

    if t.runner ~= task.NOBODY then
        local runs = batch.defer("SADD", "runs:" .. t.runner)

        -- A worker can die before its first poll.
        if #runs == 0 then
            call("ZADD", prefix .. "leases", "NX", batch.now() + lease, t.runner)
        end

        runs[#runs + 1] = id
    end
end

-- Indexes some of the fresh tasks; returns whether none is left.
function index.catch_up(lease)
    batch.flush()

    local fresh = call("HRANDFIELD", prefix .. "fresh", STEP, "WITHVALUES")

    for i = 1, #fresh, 2 do
        local done = batch.defer("HDEL", "fresh")

        done[#done + 1] = fresh[i]
        batch.try(add_id, fresh[i], fresh[i + 1], lease)
    end

    batch.flush()
    batch.work = batch.work + 12 * #fresh

    return #fresh < 2 * STEP
end

local function drop_id(id, now)
    local t = task.find(id)

    -- The id may be that of a newer task by now.
    if t and t.state >= TERMINAL and t.deadline <= now then
        index.drop(t)
    end
end

-- Drops some of the expired tasks; returns whether none is left.
function index.sweep()
    batch.flush()

    local now, count = batch.now(), 0

    while count < STEP do
        -- A member has up to 8 ids, so few are read at a time.
        local expired = call("ZRANGEBYSCORE", prefix .. "expiry", "-inf", now,
                             "LIMIT", "0", "16")

        if #expired == 0 then
            break
        end

        call("ZREM", prefix .. "expiry", unpack(expired))

        for _, ids in ipairs(expired) do
            local at = 1

            while at <= #ids do
                local id
                id, at = struct.unpack(">I4c0", ids, at)

                batch.try(drop_id, id, now)
                count = count + 1
            end
        end
    end

    if count > 0 then
        batch.flush()
        free_empty_groups()
    end

    batch.work = batch.work + 25 * count

    return count < STEP
end

return index
