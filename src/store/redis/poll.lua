-- Leases, and the work that falls due.
--
-- poll   in:  lease, grace, how long tasks and webhooks stay claimed, limit, how
--             many connections the worker has had
--        out: { OK and more, then for each item: kind and id; head; webhook }
-- leave  in:  nothing.  Gives up the lease
--        out: OK

local batch = ...

local call, prefix, me = redis.call, batch.prefix, batch.me
local task, index = batch.part("task"), batch.part("index")
local lifetime, room = batch.part("lifetime"), batch.part("room")
local leases, due = prefix .. "leases", prefix .. "due"
local clocks = prefix .. "lease:clock"

local DEADLINE, ORPHAN, HOOK, UNCONFIRMED = "\0", "\1", "\2", "\3"
local STEP = 200

local poll = {}

-- Returns the time up to which leases count as ended.  If nobody has polled for
-- a while, Redis may have been down, so for the span of the grace only leases
-- that were given up count.
local function renew(now, lease, span)
    call("ZADD", leases, now + lease, me)

    local clock = call("HMGET", clocks, "polled", "grace", "listing")
    local polled, grace = tonumber(clock[1]), tonumber(clock[2])

    if not polled or math.abs(now - polled) >= lease / 2 then
        grace = now + span
    end

    -- Release 0.1 sets only "polled", and puts no caller on the ledger's lists.
    if clock[1] ~= clock[3] then
        call("HDEL", clocks, "listed")
    end

    call("HSET", clocks, "polled", now, "grace", grace, "listing", now)

    return now >= grace and now or 0
end

-- Hands on a dead worker's tasks and holds; returns whether none is left.
local function release_worker(worker, now)
    local ids = call("SPOP", prefix .. "runs:" .. worker, STEP)

    for _, id in ipairs(ids) do
        local t = batch.try(task.load, id)

        if t and t.runner == worker then
            t.orphan = 1
            task.save(t)
            call("ZADD", due, now, id)
        end
    end

    batch.work = batch.work + 10 * #ids

    return batch.part("budget").release_all(worker, STEP) and #ids < STEP
end

-- Hands out up to "limit" members, and says whether more are due.
local function claim(key, now, span, limit, each)
    local members = call("ZRANGEBYSCORE", key, "-inf", now, "LIMIT", "0",
                         limit + 1)

    for i = 1, math.min(limit, #members) do
        if batch.try(each, members[i]) then
            call("ZADD", key, now + span, members[i])
        else
            call("ZREM", key, members[i])
        end
    end

    batch.work = batch.work + 10 * #members

    return #members > limit
end

-- A new connection may be to a server that has lost the ends of some tasks, so
-- the worker is shown, once, all that are stored as its own.
local function unconfirmed(connections, limit)
    local key = prefix .. "lease:" .. me .. ":unconfirmed"

    if call("SET", prefix .. "lease:" .. me .. ":checked", connections,
            "EX", "86400", "GET") ~= tostring(connections)
    then
        call("SUNIONSTORE", key, prefix .. "runs:" .. me)
        call("EXPIRE", key, "86400")
    end

    return call("SPOP", key, limit)
end

-- Looks at Redis's settings, and at what an earlier release may have left: once,
-- and again after any worker has gone, as it may have run that release.
local function check_server()
    local state = call("HMGET", clocks, "cursor", "searched")
    local cursor, informed = state[1] or "0", room.refresh()

    if room.policy_warning() ~= "" then
        batch.warn(room.policy_warning())
    end

    if cursor == "0" then
        if state[2] then
            return
        end

        call("HSET", clocks, "searched", "1")

        if not informed then
            batch.warn("this user may not run INFO, so callers do not get fair "
                       .. "shares of maxmemory, and its policy is not checked")
        end
    end

    cursor = lifetime.upgrade(cursor)
    call("HSET", clocks, "cursor", cursor)

    -- The ledger's lists have all its owners, unless another search is due.
    if cursor == "0" and call("HGET", clocks, "searched")
       or call("EXISTS", prefix .. "usage:days") == 0
    then
        call("HSET", clocks, "listed", "1")
    end
end

function poll.poll(fields, position)
    local lease, grace, task_claim, hook_claim, limit, connections =
        struct.unpack(">I6I6I6I6I6I6", fields, position)

    local now = batch.now()
    local ended = renew(now, lease, grace)

    -- Until its tasks are indexed, a worker would seem to have none.
    local indexed = index.catch_up(lease)
    local more = not indexed

    if indexed then
        local dead = call("ZRANGEBYSCORE", leases, "-inf", ended, "LIMIT", "0",
                          "8")
        more = #dead == 8

        for _, worker in ipairs(dead) do
            if not release_worker(worker, now) then
                more = true
                break
            end

            call("ZREM", leases, worker)
            call("HDEL", clocks, "searched")
        end
    end

    check_server()

    more = not index.sweep() or more
    more = batch.try(lifetime.sweep) == false or more
    more = batch.try(room.sweep) == false or more

    local reply = { "" }

    local function add(kind, t, hook)
        local n = #reply

        -- The worker would refuse the whole reply for one damaged head.
        task.labels(t)

        reply[n + 1], reply[n + 2], reply[n + 3] =
            kind .. t.id, task.head(t), hook
        return true
    end

    if limit > 0 then
        more = claim(due, now, task_claim, limit, function(id)
            local t = task.load(id)
            return t and add(t.orphan == 1 and ORPHAN or DEADLINE, t, "")
        end) or more

        local left = limit - (#reply - 1) / 3

        more = claim(due .. ":hooks", now, hook_claim, left, function(member)
            local t, hook = batch.part("hooks").find(member)
            return hook and add(HOOK, t, hook)
        end) or more
    end

    local left = limit - (#reply - 1) / 3

    if indexed and connections > 1 and left > 0 then
        local ids = unconfirmed(connections, left)

        for _, id in ipairs(ids) do
            local t = batch.try(task.load, id)

            if t and t.runner == me and t.orphan == 0 then
                batch.try(add, UNCONFIRMED, t, "")
            end
        end

        more = more or #ids == left
    end

    reply[1] = more and "\0\1" or "\0\0"

    return reply
end

function poll.leave()
    call("ZADD", leases, "0", me)
    call("DEL", prefix .. "lease:" .. me)
    batch.left = true

    return "\0"
end

return poll
