-- Webhooks.  "hooks:TASK" holds each one's cursor, attempts and value by its
-- id.  One that is not idle is in "due:hooks", at its next attempt or at the
-- end of its claim.
--
-- set     in:  task id, webhook id, the most a task may have; the value
--         out: OK; NOT_FOUND; CONFLICT; FULL
-- delete  in:  task id, webhook id
--         out: OK; NOT_FOUND
-- list    in:  task id
--         out: { OK, then each webhook: id, cursor, attempts, value }; NOT_FOUND
-- ack     in:  task id, webhook id, cursor, attempts, timeout
--         out: OK; NOT_FOUND

local batch = ...

local call, pack, parse = redis.call, struct.pack, struct.unpack
local task = batch.part("task")
local keys, due = batch.prefix .. "hooks:", batch.prefix .. "due:hooks"

local OK, NOT_FOUND, CONFLICT = "\0", "\1", "\3"

-- cursor and attempts
local PROGRESS, PROGRESS_SIZE = ">I6I6", 12

local hooks = {}

local function counted(text, rest)
    return pack(">I4c0", #text, text) .. rest
end

-- Those that are claimed or wait for a retry keep their time.
function hooks.wake(id)
    for _, name in ipairs(call("HKEYS", keys .. id)) do
        call("ZADD", due, "NX", batch.now(), counted(id, name))
    end
end

function hooks.start(id, name, value)
    call("HSET", keys .. id, name, pack(PROGRESS, 0, 0) .. value)
    hooks.wake(id)
end

function hooks.drop(id)
    for _, name in ipairs(call("HKEYS", keys .. id)) do
        call("ZREM", due, counted(id, name))
    end

    call("DEL", keys .. id)
end

-- The task and webhook that a member of "due:hooks" stands for.
function hooks.find(member)
    local id, at = parse(">I4c0", member)
    local name = member:sub(at)
    local t = task.load(id)
    local hook = t and call("HGET", keys .. id, name)

    return t, hook and counted(name, hook)
end

function hooks.set(fields, position, value)
    local id, name, most = parse(">I4c0I4c0I6", fields, position)
    local t = task.load(id)

    if not t then
        return NOT_FOUND
    end

    local old = call("HGET", keys .. id, name)

    if not old and call("HLEN", keys .. id) >= most then
        return CONFLICT
    end

    local refused = task.refused(t, #value)

    if refused then
        return refused
    end

    if batch.limited() then
        batch.part("room").count(task.payer(t), #value,
                                 batch.now() + t.retention)
    end

    local progress = old and old:sub(1, PROGRESS_SIZE)
                     or pack(PROGRESS, t.size, 0)

    call("HSET", keys .. id, name, progress .. value)

    t.hooked = 1
    task.save(t)

    return OK
end

function hooks.delete(fields, position)
    local id, name = parse(">I4c0I4c0", fields, position)
    local t = task.load(id)

    if not t then
        return NOT_FOUND
    end

    call("HDEL", keys .. id, name)
    call("ZREM", due, counted(id, name))

    t.hooked = call("EXISTS", keys .. id)
    task.save(t)

    return OK
end

function hooks.list(fields, position)
    local id = parse(">I4c0", fields, position)

    if not task.load(id) then
        return NOT_FOUND
    end

    local reply, all = { OK }, call("HGETALL", keys .. id)

    for i = 1, #all, 2 do
        reply[#reply + 1] = counted(all[i], all[i + 1])
    end

    return reply
end

function hooks.ack(fields, position)
    local id, name, cursor, attempts, timeout =
        parse(">I4c0I4c0I6I6I6", fields, position)

    local t = task.load(id)
    local old = t and call("HGET", keys .. id, name)

    if not old then
        return NOT_FOUND
    end

    -- from a worker whose claim has run out
    if cursor < parse(PROGRESS, old) then
        return OK
    end

    call("HSET", keys .. id, name,
         pack(PROGRESS, cursor, attempts) .. old:sub(PROGRESS_SIZE + 1))

    if cursor >= t.size then
        call("ZREM", due, counted(id, name))
    else
        call("ZADD", due, batch.now() + timeout, counted(id, name))
    end

    return OK
end

return hooks
