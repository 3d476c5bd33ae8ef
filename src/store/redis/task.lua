-- A task is one string: its head, then its log.
--
-- create  in:  id, how long until its deadline, idempotency key, digest,
--              webhook id and value; the task, with no deadline yet
--         out: OK and hooked; EXISTS, GONE or CONFLICT, and an id; FULL
-- find_key  in:  idempotency key, digest
--           out: EXISTS, GONE or CONFLICT, and an id; NOT_FOUND
-- append  in:  id, at, state, updated, timeout, running, quiet, amend,
--              as_runner, orphan; the new events
--         out: OK, FINISHED or CONFLICT, each with state, size, hooked,
--              had_runner and replaced; NOT_FOUND; FULL
-- read    in:  id, at, watch
--         out: { OK, head, log }; NOT_FOUND

local batch = ...

local call, pack, parse = redis.call, struct.pack, struct.unpack
local format = string.format -- Redis is slow to write a number as text
local tasks, me = batch.prefix .. "task:", batch.me

local OK, NOT_FOUND, EXISTS, CONFLICT, FINISHED, FULL, GONE =
    "\0", "\1", "\2", "\3", "\4", "\5", "\8"

local STATES, WAITING, TERMINAL = 8, 2, 4
local ANY_SIZE, NEVER = 2 ^ 48 - 1, 2 ^ 48 - 1
local NOBODY = "----------------"

-- what a task takes beyond its log, and the log of a small one
local OVERHEAD, SMALL = 1000, 8192
local HOUR = 3600000

-- What changes: state, indexed, orphan, watched, hooked, had_runner, size,
-- deadline (the expiry, once terminal; 0 while "fresh" has it), runner, updated.
-- Then what does not: where the log starts, created, retention, and the labels
-- of owner, context, skill and idempotency key; perhaps a payer, which readers
-- that do not know it skip.
local CHANGING = ">BBBBBBI6I6c16c6"
local FIXED, FIXED_SIZE = ">BBBBBBI6I6c16c6I4c6I6", 56

local task = {}

local function decode(id, key, raw)
    if #raw < FIXED_SIZE then
        error("a task's record is damaged", 0)
    end

    local state, indexed, orphan, watched, hooked, had_runner, size, deadline,
          runner, updated, start, created, retention = parse(FIXED, raw)

    if state >= STATES then
        error("a task's record is damaged", 0)
    end

    return {
        id = id, key = key, raw = raw, state = state, indexed = indexed,
        orphan = orphan, watched = watched, hooked = hooked,
        had_runner = had_runner, size = size, deadline = deadline,
        runner = runner, updated = updated, start = start, created = created,
        retention = retention,
    }
end

-- Gives an expired task too.  Most heads fit in the first bytes that it reads.
local function find(id)
    local key = tasks .. id
    local raw = call("GETRANGE", key, "0", "159")

    return raw ~= "" and decode(id, key, raw) or nil
end

local function load(id)
    local t = find(id)

    if t and (t.state < TERMINAL or t.deadline > batch.now()) then
        return t
    end
end

local function save(t)
    call("SETRANGE", t.key, "0",
         pack(CHANGING, t.state, t.indexed, t.orphan, t.watched, t.hooked,
              t.had_runner, t.size, t.deadline, t.runner, t.updated))
end

local function slice(t, from, length)
    if length <= 0 then
        return ""
    end

    batch.work = batch.work + length / 300

    return call("GETRANGE", t.key, t.start + from, t.start + from + length - 1)
end

task.find, task.load, task.save, task.slice = find, load, save, slice
task.NOBODY = NOBODY

-- The head as it was loaded, whole, and perhaps some of the log.
function task.head(t)
    if #t.raw < t.start then
        t.raw = call("GETRANGE", t.key, "0", t.start - 1)
    end

    return t.raw
end

function task.labels(t)
    return parse(">I4c0I4c0I4c0I4c0", task.head(t), FIXED_SIZE + 1)
end

-- Whose share the task counts in; see room.lua.
function task.payer(t)
    local owner, _, _, _, at = task.labels(t)

    return at <= t.start and parse(">I4c0", t.raw, at) or owner
end

-- The reply that refuses that many more bytes to a task's payer, or false.
function task.refused(t, bytes, under_way)
    return batch.near_limit(bytes)
           and batch.part("room").refuses(task.payer(t), bytes, under_way)
           or batch.refusing and FULL
end

-- Adds a task to its payer's share or, with a sign of -1, takes it out.  Small
-- running ones are left out: they are few, and most end within moments.  An
-- unfinished one's deadline moves, so it counts until a time that does not.
local function count(t, sign)
    if t.state < WAITING and t.size < SMALL then
        return
    end

    local time = t.state >= TERMINAL and t.deadline
                 or (math.floor(parse(">I6", t.created) / HOUR) + 25) * HOUR

    local room, payer = batch.part("room"), task.payer(t)

    room.count(payer, sign * (t.size + OVERHEAD), time)

    if sign > 0 and t.state >= TERMINAL then
        room.evictable(payer, t)
    end
end

task.count = count

local function add_fresh(id, deadline)
    local fresh = batch.defer("HSET", "fresh")
    local n = #fresh

    fresh[n + 1] = id
    fresh[n + 2] = pack(">I6", deadline)
end

-- Whether "new" is a repeat of the create that made this task.
local function is_repeat(t, new)
    return t.created == new.created and t.size >= new.size
           and task.head(t):sub(FIXED_SIZE + 1, t.start) .. slice(t, 0, new.size)
               == new.raw:sub(FIXED_SIZE + 1)
end

-- The reply to a send whose idempotency key some task other than "id" has.
local function taken_by(once, digest, id)
    local taken = call("GET", batch.prefix .. "once:" .. once)

    if taken then
        local its_digest, its_id = parse(">I4c0I4c0", taken)

        local same = its_id ~= id
                     and (load(its_id) and EXISTS
                          or batch.part("lifetime").get("once:" .. once) and GONE)

        if same then
            return (its_digest == digest and same or CONFLICT) .. its_id
        end
    end
end

function task.find_key(fields, at)
    local once, digest = parse(">I4c0I4c0", fields, at)

    return taken_by(once, digest) or NOT_FOUND
end

function task.create(fields, at, record)
    local id, span, once, digest, hook_id, hook =
        parse(">I4c0I6I4c0I4c0I4c0I4c0", fields, at)

    local repeated = once ~= "" and taken_by(once, digest, id)

    if repeated then
        return repeated
    end

    local key = tasks .. id
    local new = batch.limited() and decode(id, key, record)
    local refused = task.refused(new, #record + #hook + OVERHEAD)

    if refused or not call("SET", key, record, "NX") then
        local t = load(id)

        if t then
            return is_repeat(t, decode(id, key, record))
                   and OK .. pack("B", t.hooked) or EXISTS .. id
        end

        if refused then
            return refused
        end

        batch.flush()
        batch.part("index").drop(find(id))
        batch.flush()

        call("SET", key, record)
    end

    local deadline = span == NEVER and NEVER or batch.now() + span

    if new then
        new.deadline = deadline
        count(new, 1)
    end

    if record:byte() < TERMINAL then
        add_fresh(id, deadline)
    else
        local t = decode(id, key, record)

        t.deadline = deadline
        batch.part("index").add(t)
        save(t)
    end

    if once ~= "" then
        call("SET", batch.prefix .. "once:" .. once,
             pack(">I4c0I4c0", #digest, digest, #id, id))
    end

    if hook_id == "" then
        return "\0\0"
    end

    batch.part("hooks").start(id, hook_id, hook)

    return "\0\1"
end

local function outcome(result, t, had_runner, replaced)
    return pack(">c1BI6BBB", result, t.state, t.size, t.hooked, had_runner,
                replaced or 0)
end

local function notify_watchers(t, ended)
    local key = batch.prefix .. "watchers:" .. t.id

    for _, worker in ipairs(call("SMEMBERS", key)) do
        if worker ~= me and worker ~= t.runner then
            batch.notify(worker, t.id)
        end
    end

    if ended then
        call("DEL", key)
    end
end

-- The bytes count only once the head is saved, so a repeat overwrites them.
local function extend(t, log, compact)
    local length = call("SETRANGE", t.key, format("%d", t.start + t.size), log)

    -- Growing doubles a string's room, up to a megabyte.  BITOP makes a copy
    -- that fits, without the bytes passing through Lua, which would hash them
    -- all.  It only saves room, so it may be denied.
    if compact and length < 2 ^ 20 then
        redis.pcall("BITOP", "OR", t.key, t.key)
        batch.work = batch.work + t.size / 3000
    end

    t.size = t.size + #log
end

function task.append(fields, position, log)
    local id, at, state, updated, timeout, running, quiet, amend, as_runner,
          orphan = parse(">I4c0I6Bc6I6BBBBB", fields, position)

    local t = load(id)

    if not t then
        return NOT_FOUND
    end

    local had_runner = t.runner ~= NOBODY and t.orphan == 0 and 1 or 0

    if as_runner == 1 and had_runner == 1 and t.runner ~= me then
        return outcome(CONFLICT, t, had_runner, 1)
    end

    if at ~= t.size and log ~= "" then
        local from = at == ANY_SIZE and t.size - #log or at

        if from >= 0 and from + #log <= t.size and slice(t, from, #log) == log
        then
            if quiet == 0 then
                batch.notify(me, id)
            end

            return outcome(OK, t, t.had_runner)
        end
    end

    if amend == 1 then
        if t.state < TERMINAL or at ~= t.size then
            return outcome(CONFLICT, t, had_runner)
        end

        extend(t, log, true)
        save(t)

        return outcome(OK, t, had_runner)
    end

    if t.state >= TERMINAL then
        return outcome(FINISHED, t, had_runner)
    end

    if at ~= t.size and at ~= ANY_SIZE then
        return outcome(CONFLICT, t, had_runner)
    end

    -- whether more changes than the runner and the deadline
    local news = true

    if updated == "\0\0\0\0\0\0" then
        state, updated, news = t.state, t.updated, log ~= ""
    end

    local ended = state >= TERMINAL

    if news and not (ended and #log < 4096) then
        -- Any append may be the one that doubles the string's room.
        local most = #log + math.min(t.size + #log, 2 ^ 20)
        local refused = task.refused(t, most, true)

        if refused then
            return refused
        end
    end

    local limited = batch.limited()

    if limited then
        count(t, -1)
    end

    if news then
        extend(t, log, state >= WAITING)

        if quiet == 0 then
            batch.notify(me, id)
        end

        if t.watched == 1 then
            batch.try(notify_watchers, t, ended)
        end
    end

    if t.runner ~= me and t.runner ~= NOBODY then
        batch.notify(t.runner, id)
    end

    if ended or t.runner == NOBODY then
        orphan = 0
    end

    -- An orphan keeps a runner's name, so that if the last release indexes it,
    -- it is still found when that worker exits.
    local runner = (running == 1 and not ended or orphan == 1) and me or NOBODY
    local was_indexed = t.indexed ~= 0

    if was_indexed and (state ~= t.state or updated ~= t.updated or timeout > 0
                      or runner ~= t.runner or t.orphan == 1 or orphan == 1)
    then
        batch.part("index").remove(t)

        if not ended then
            add_fresh(id, t.deadline)
        end
    end

    t.state, t.updated, t.runner, t.orphan = state, updated, runner, orphan
    t.had_runner = had_runner

    if ended then
        t.deadline = batch.now() + t.retention
        batch.try(batch.part("index").add, t)

        if not was_indexed then
            local done = batch.defer("HDEL", "fresh")
            done[#done + 1] = id
        end

    elseif timeout > 0 then
        t.deadline = batch.now() + timeout
    end

    save(t)

    if limited then
        count(t, 1)
    end

    if news and t.hooked == 1 then
        batch.try(batch.part("hooks").wake, id)
    end

    return outcome(OK, t, had_runner)
end

function task.read(fields, position)
    local id, at, watch = parse(">I4c0I6B", fields, position)
    local t = load(id)

    if not t then
        return NOT_FOUND
    end

    if watch == 1 and t.state < TERMINAL then
        call("SADD", batch.prefix .. "watchers:" .. id, me)

        if t.watched == 0 then
            t.watched = 1
            save(t)
        end
    end

    return { OK, task.head(t), slice(t, at, t.size - at) }
end

return task
