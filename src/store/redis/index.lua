-- Files tasks where lists, deadlines and expiry find them, and drops them.
-- It has no operations of its own.
--
-- in:  tasks, as task.lua loads them
-- out: changes to "index", "context:LABEL", "due", "expiry" and "runs:WORKER"
--
-- Most tasks end within moments, so a new or changed one is only named in the
-- set "fresh".  It is filed when it ends or when somebody needs the index.
--
-- "index" is ordered by its members alone.  A member is a letter, labels, a
-- state, a time and an id, so the tasks of one kind are a run, in order:
--
--     u              by update        c SKILL        by creation
--     U OWNER                         C OWNER SKILL
--
-- Each member costs Redis microseconds, so a list of every skill merges runs,
-- and a context has a tiny index of its own for "u" and "U".

local batch = ...

local call, prefix = redis.call, batch.prefix
local task = batch.part("task")

local TERMINAL = 4
local STEP = 200

local index = {}

local function labels(t)
    return struct.unpack(">I4c0I4c0I4c0I4c0", task.head(t), task.LABELS)
end

-- The key of the task's context, the two members for that and for "index", and
-- the two for "index" alone.
local function members(t)
    local owner, context, skill = labels(t)
    local state, id = string.char(t.state), t.id

    return prefix .. "context:" .. context,
           "u" .. state .. t.updated .. id,
           "U" .. owner .. state .. t.updated .. id,
           "c" .. skill .. state .. t.created .. id,
           "C" .. owner .. skill .. state .. t.created .. id
end

-- The ids that expire at one time share a member of "expiry".
local function expire(t)
    local z = batch.later("ZADD", "expiry")
    local n, id = #z, struct.pack(">I4c0", #t.id, t.id)

    if z.deadline == t.deadline and #z[n] < 640 then
        z[n] = z[n] .. id
    else
        z[n + 1], z[n + 2], z.deadline = t.deadline, id, t.deadline
    end
end

-- The caller saves the task.
function index.file(t)
    local context, a, b, c, d = members(t)

    call("ZADD", context, "0", a, "0", b)

    local z = batch.later("ZADD", "index")
    local n = #z

    z[n + 1], z[n + 2], z[n + 3], z[n + 4] = "0", a, "0", b
    z[n + 5], z[n + 6], z[n + 7], z[n + 8] = "0", c, "0", d

    if t.state >= TERMINAL then
        expire(t)
    else
        z = batch.later("ZADD", "due")
        n = #z
        z[n + 1], z[n + 2] = t.deadline, t.id
    end

    t.filed = 1
end

local function remove(context, a, b, ...)
    call("ZREM", context, a, b)
    call("ZREM", prefix .. "index", a, b, ...)
end

-- For a task that is not terminal.  The caller saves it.
function index.unfile(t)
    remove(members(t))
    call("ZREM", prefix .. "due", t.id)

    if t.runner ~= task.NOBODY then
        call("SREM", prefix .. "runs:" .. t.runner, t.id)
    end

    t.filed = 0
end

-- For a terminal task.  The caller has flushed the batch.
function index.drop(t)
    remove(members(t))

    local once = select(4, labels(t))

    if once ~= "" then
        local key = prefix .. "once:" .. once
        local taken = call("GET", key)

        if taken and select(2, struct.unpack(">I4c0I4c0", taken)) == t.id then
            call("DEL", key)
        end
    end

    if t.hooked == 1 then
        batch.part("hooks").drop(t.id)
    end

    call("UNLINK", t.key)
end

-- Files some of the fresh tasks; returns whether none is left.
function index.file_fresh(lease)
    batch.flush()

    local ids = call("SPOP", prefix .. "fresh", STEP)

    for _, id in ipairs(ids) do
        local t = task.find(id)

        if t and t.filed == 0 then
            index.file(t)
            task.save(t)

            if t.runner ~= task.NOBODY then
                local runs = batch.later("SADD", "runs:" .. t.runner)

                -- A worker can die before its first poll.
                if #runs == 0 then
                    call("ZADD", prefix .. "leases", "NX", batch.now() + lease,
                         t.runner)
                end

                runs[#runs + 1] = id
            end
        end
    end

    batch.flush()
    batch.work = batch.work + 25 * #ids

    return #ids < STEP
end

-- Drops some of the expired tasks; returns whether none is left.
function index.sweep()
    batch.flush()

    local now, count = batch.now(), 0
    local groups = call("ZRANGEBYSCORE", prefix .. "expiry", "-inf", now,
                        "LIMIT", "0", STEP)

    for _, ids in ipairs(groups) do
        local at = 1

        while at <= #ids do
            local id
            id, at = struct.unpack(">I4c0", ids, at)

            local t = task.find(id)

            -- The id may be that of a newer task by now.
            if t and t.state >= TERMINAL and t.deadline <= now then
                index.drop(t)
            end

            count = count + 1
            batch.work = batch.work + 25
        end

        call("ZREM", prefix .. "expiry", ids)

        if count >= STEP then
            return false
        end
    end

    return true
end

return index
