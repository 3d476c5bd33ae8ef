-- Files tasks where lists, deadlines and expiry find them, and drops them.
-- It has no operations of its own.
--
-- in:  tasks, as task.lua loads them
-- out: changes to "index", "due", "expiry" and "runs:WORKER"
--
-- Most tasks end within moments, so a new or changed one is only named in the
-- set "fresh".  It is filed when it ends or when somebody needs the index.
--
-- "index" is ordered by its members alone.  A member is a letter for the kind
-- of list, the labels that the list is filtered by, a state, a time and an id,
-- so the tasks of one list and state are next to each other, in order.

local batch = ...

local call, prefix = redis.call, batch.prefix
local task = batch.part("task")

local TERMINAL = 4
local STEP = 200

local index = {}

local function labels(t)
    return struct.unpack(">I4c0I4c0I4c0I4c0", task.head(t), 57)
end

local function members(t)
    local owner, context, skill = labels(t)
    local state = string.char(t.state)
    local created = state .. t.created .. t.id
    local updated = state .. t.updated .. t.id

    return "a" .. created, "b" .. owner .. created,
           "c" .. skill .. created, "d" .. owner .. skill .. created,
           "e" .. updated, "f" .. owner .. updated,
           "g" .. context .. updated, "h" .. owner .. context .. updated
end

-- The letter and labels of a list; "" stands for no filter.
function index.list_name(by_update, owner, other)
    local kind = by_update * 4 + (other ~= "" and 2 or 0)
                 + (owner ~= "" and 1 or 0)

    return string.char(97 + kind) .. owner .. other
end

local last_time, last_score

-- The caller saves the task.
function index.file(t)
    local z = batch.later("ZADD", "index")
    local n = #z

    for i = n + 1, n + 15, 2 do
        z[i], z[i + 1] = "0", false
    end

    z[n + 2], z[n + 4], z[n + 6], z[n + 8], z[n + 10], z[n + 12], z[n + 14],
        z[n + 16] = members(t)

    if t.deadline ~= last_time then
        last_time, last_score = t.deadline, string.format("%d", t.deadline)
    end

    z = batch.later("ZADD", t.state < TERMINAL and "due" or "expiry")
    n = #z
    z[n + 1], z[n + 2] = last_score, t.id

    t.filed = 1
end

-- For a task that is not terminal.  The caller saves it.
function index.unfile(t)
    call("ZREM", prefix .. "index", members(t))
    call("ZREM", prefix .. "due", t.id)

    if t.runner ~= task.NOBODY then
        call("SREM", prefix .. "runs:" .. t.runner, t.id)
    end

    t.filed = 0
end

-- For a terminal task.  The caller flushes the batch before and after.
function index.drop(t)
    local z = batch.later("ZREM", "index")
    local n = #z

    z[n + 1], z[n + 2], z[n + 3], z[n + 4], z[n + 5], z[n + 6], z[n + 7],
        z[n + 8] = members(t)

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
    local ids = call("ZRANGEBYSCORE", prefix .. "expiry", "-inf", batch.now(),
                     "LIMIT", "0", STEP)

    for _, id in ipairs(ids) do
        local t = task.find(id)

        -- The id may be that of a newer task by now.
        if t and t.state >= TERMINAL and t.deadline <= batch.now() then
            index.drop(t)
        end
    end

    if #ids > 0 then
        call("ZREMRANGEBYRANK", prefix .. "expiry", "0", #ids - 1)
    end

    batch.flush()
    batch.work = batch.work + 20 * #ids

    return #ids < STEP
end

return index
